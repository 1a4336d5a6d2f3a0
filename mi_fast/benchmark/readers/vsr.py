"""Visual Spatial Reasoning: true and false spatial captions of COCO's photos."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from mi_fast.benchmark.parsing import read_jsonl
from mi_fast.benchmark.raw import RawFolder, coco_key, source
from mi_fast.benchmark.records import Entry, Statement

_FOLDER = "visual_spatial_reasoning/visual-spatial-reasoning/data"


class _Entry(Struct):
    image: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\w+$")]
    caption: str
    label: Literal[0, 1]


@source("VSR", f"{_FOLDER}/splits/zeroshot/test.jsonl", shares_photos=True)
def statements(raw: RawFolder, path: Path) -> Iterator[Entry[Statement]]:
    for position, (_, entry) in enumerate(read_jsonl(path, _Entry)):
        paths = (f"{_FOLDER}/{folder}/{entry.image}" for folder in ("trainval2017", "images"))
        photo = raw.photo(*paths, key=coco_key(int(Path(entry.image).stem)))
        yield Entry(str(position), photo, Statement(entry.caption, "yes" if entry.label else "no"))
