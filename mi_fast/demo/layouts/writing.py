"""What the layouts have in common: their kinds of file, and how they spell a box or a thing's id."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mi_fast.demo.pictures import draw_scene
from mi_fast.demo.scenes import THINGS_PER_SCENE, Scene
from mi_fast.schema.geometry import Box

JsonObject = dict[str, Any]

# Pillow's defaults smear the colour of a thin stroke. A PNG file ignores these.
_JPEG_QUALITY = 95
_NO_CHROMA_SUBSAMPLING = 0


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_document(path: Path, document: object) -> None:
    write_text(path, json.dumps(document))


def write_jsonl(path: Path, lines: Iterable[JsonObject]) -> None:
    write_text(path, "".join(f"{json.dumps(line)}\n" for line in lines))


def write_pictures(folder: Path, name: str, scenes: Sequence[Scene]) -> None:
    """`name` is a format string with a field for the scene's id."""
    folder.mkdir(parents=True, exist_ok=True)
    for scene in scenes:
        picture = draw_scene(scene)
        picture.save(folder / name.format(scene.id), quality=_JPEG_QUALITY, subsampling=_NO_CHROMA_SUBSAMPLING)


def xywh(box: Box, keys: Sequence[str] = ("x", "y", "width", "height")) -> JsonObject:
    """A box's corner and size, under a dataset's names for them."""
    return dict(zip(keys, (box.x0, box.y0, box.x1 - box.x0, box.y1 - box.y0)))


def thing_id(scene: Scene, index: int) -> int:
    """Unique over all scenes."""
    return scene.id * max(THINGS_PER_SCENE) + index
