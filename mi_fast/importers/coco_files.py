"""COCO files as labelling tools write them: numbers may be text, ids anything, and boxes turned or absent."""

import codecs
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from mi_fast.importers.holding_out import split_named
from mi_fast.importers.notes import Notes
from mi_fast.importers.pictures import walk
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.geometry import Box, Size

MAX_FILE_BYTES = 2 << 30  # A file is parsed in memory.
_SEARCH_DEPTH = 3  # As in export/annotations/instances_default.json, below the folder that it was unpacked in.
_REPEATS_INSTANCES = "person_keypoints_"  # COCO's and CVAT's files of that name have the same boxes once more.
_POLYGON = re.compile(rb"\[\s*\[\s*[-\d]")

_Id = int | str


class _Image(Struct, gc=False):
    id: _Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(Struct):
    id: _Id
    name: str | int


class _Annotation(Struct, gc=False):
    image_id: _Id
    id: _Id | None = None
    category_id: _Id | None = None
    bbox: list[float | None] | None = None
    segmentation: Raw = Raw()  # Most of a file's bytes, and seldom needed.
    iscrowd: int | bool | None = None
    attributes: Raw = Raw()
    caption: str | None = None


class _File(Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []
    info: Any = None


class _Outline(Struct):
    images: Raw = Raw()
    annotations: Raw = Raw()


class Thing(NamedTuple):
    category: str
    box: Box
    is_crowd: bool
    is_polygon: bool


@dataclass(slots=True, kw_only=True)
class Annotated:
    """What one file says about one picture."""

    file_name: str
    stated_size: Size | None
    is_from_label_studio: bool
    things: list[Thing] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    is_as_stored: bool = False  # Whether the boxes ignore the picture's EXIF rotation.


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"{path}: {'not a regular file' if path.exists() else 'no such file or folder'}")
    if path.suffix.lower() == ".zip":
        raise UserError(f"{path}: is an archive; unpack it, and give the folder")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 30} GB for a COCO file")
    return path.read_bytes().removeprefix(codecs.BOM_UTF8)


def _decoded(path: Path, shape: Any) -> Any:
    """Raises msgspec's ValidationError for JSON of another shape."""
    try:
        return msgspec.json.decode(_content(path), type=shape, strict=False)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path}: not one JSON document in UTF-8, as a COCO file is: {error}") from None


def _is_coco_file(path: Path) -> bool:
    """A file that is no JSON at all is refused, since it may be a split's that was cut short."""
    try:
        outline = _decoded(path, _Outline)
    except msgspec.ValidationError:
        return False
    return bool(outline.images) and bool(outline.annotations)


def _split_of(path: Path, folders: Sequence[str]) -> str | None:
    """By the file's name, as in instances_Train.json, else by the nearest of its `folders` that names one."""
    return next(filter(None, map(split_named, (path.stem, *reversed(folders)))), None)


def find_files(sources: Sequence[Path]) -> dict[Path, str | None]:
    """The COCO files that the user's files and folders stand for, each with the split that it names."""
    found = {}
    for source in sources:
        if not source.is_dir():
            found[source] = _split_of(source, [source.absolute().parent.name])
            continue
        near = [parts for parts in walk(source) if len(parts) <= _SEARCH_DEPTH and parts[-1].lower().endswith(".json")]
        paths = {source.joinpath(*parts): parts[:-1] for parts in near if not parts[-1].startswith(_REPEATS_INSTANCES)}
        above = (
            [source.name] if len(sources) > 1 else []
        )  # The name of a whole export, such as test-run, tells nothing.
        own = {path: _split_of(path, [*above, *folders]) for path, folders in paths.items() if _is_coco_file(path)}
        if not own:
            raise UserError(f"{source}: holds no COCO file, which is a .json with `images` and `annotations`")
        found |= own
    return found


def _around(xs: Sequence[float], ys: Sequence[float]) -> Box | None:
    is_sound = bool(xs) and bool(ys) and all(map(math.isfinite, (*xs, *ys)))
    return Box(min(xs), min(ys), max(xs), max(ys)) if is_sound else None


def _optional(raw: Raw, shape: Any) -> Any:
    """None unless it has that shape."""
    try:
        return msgspec.json.decode(raw, type=shape, strict=False) if raw else None
    except msgspec.ValidationError:
        return None


class _Attributes(Struct):
    rotation: float = 0  # CVAT gives a turned box as it would be unturned, and the degrees about its centre.


def _box_of(annotation: _Annotation) -> Box | None:
    """The upright box around the object. A box that was dragged up or left has a negative width or height."""
    numbers = [number for number in annotation.bbox or () if number is not None]
    if len(numbers) != 4:
        polygons = _optional(annotation.segmentation, list[list[float]]) or []
        return _around(
            [x for points in polygons for x in points[::2]], [y for points in polygons for y in points[1::2]]
        )
    x, y, width, height = numbers
    attributes = _optional(annotation.attributes, _Attributes)
    if attributes and attributes.rotation and math.isfinite(attributes.rotation):
        angle = math.radians(attributes.rotation)
        wide = abs(width * math.cos(angle)) + abs(height * math.sin(angle))
        high = abs(width * math.sin(angle)) + abs(height * math.cos(angle))
        x, y, width, height = x + (width - wide) / 2, y + (height - high) / 2, wide, high
    return _around((x, x + width), (y, y + height))


def _by_id(path: Path, items: Sequence[Any], what: str) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for item in items:
        if seen.setdefault(str(item.id), item) != item:
            raise UserError(f"{path}: two {what} have the id {brief(item.id)}, so annotations cannot tell them apart")
    return seen


def _stated_size(image: _Image) -> Size | None:
    width, height = image.width or 0, image.height or 0
    return (round(width), round(height)) if 1 <= width < math.inf and 1 <= height < math.inf else None


def read_file(path: Path, notes: Notes) -> list[Annotated]:
    """Every picture that it lists. Categories that nothing has, such as Roboflow's first, play no part."""
    try:
        file: _File = _decoded(path, _File)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: not a COCO file: {error}; in the labelling tool, export as COCO") from None
    is_from_label_studio = isinstance(file.info, dict) and file.info.get("contributor") == "Label Studio"
    categories = {
        key: " ".join(str(item.name).split()) for key, item in _by_id(path, file.categories, "categories").items()
    }
    pictures = {
        key: Annotated(
            file_name=image.file_name, stated_size=_stated_size(image), is_from_label_studio=is_from_label_studio
        )
        for key, image in _by_id(path, file.images, "images").items()
    }
    for index, annotation in enumerate(file.annotations):
        picture = pictures.get(str(annotation.image_id))
        category = categories.get(str(annotation.category_id))
        caption = (annotation.caption or "").strip()
        box = _box_of(annotation)
        if picture and caption:
            picture.captions.append(caption)
        if picture and category and box:
            is_polygon = _POLYGON.match(bytes(annotation.segmentation)) is not None
            picture.things.append(Thing(category, box, is_crowd=bool(annotation.iscrowd), is_polygon=is_polygon))
        elif not (picture and caption):
            lack = "a listed image" if not picture else "a named category" if box else "a box or a caption"
            notes.left_out("annotation", f"without {lack}", f"annotations[{index}] of {path}")
    return list(pictures.values())
