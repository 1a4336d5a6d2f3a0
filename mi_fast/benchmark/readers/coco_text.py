"""COCO-Text v1: boxes around the writing in COCO's photos."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Struct, field

from mi_fast.benchmark.dirt import DirtyRecords
from mi_fast.benchmark.entries import Entry, Mark, Photo, stated_size
from mi_fast.benchmark.identity import coco_key
from mi_fast.benchmark.parsing import look_up, read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.readers.coco import Bbox
from mi_fast.benchmark.sources import source

_Kind = Literal["machine printed", "handwritten", "others"]
KINDS = get_args(_Kind)
_FILE_NAME = r"^COCO_(train|val)2014_\d+\.jpg$"


class Writing(Mark, gc=False):
    """`text` is empty where the writing was not transcribed."""

    legible: bool
    kind: str


class _Image(Struct, gc=False):
    file_name: Annotated[str, msgspec.Meta(pattern=_FILE_NAME)]
    set: str
    width: int = 0
    height: int = 0


class _Annotation(Struct, gc=False):
    bbox: Bbox
    legibility: str
    kind: _Kind = field(name="class")
    utf8_string: str = ""


class _File(Struct, rename="camel"):
    imgs: dict[str, _Image]
    img_to_anns: dict[str, list[int]]
    anns: dict[str, _Annotation]


def _photo(raw: RawFolder, image: _Image) -> Photo:
    _, folder, coco_id = Path(image.file_name).stem.split("_")
    size = stated_size(image.width, image.height)
    return raw.photo(f"MSCOCO2014/{folder}/{image.file_name}", key=coco_key(int(coco_id)), size=size)


def _writing(annotation: _Annotation) -> Writing:
    x, y, width, height = annotation.bbox
    legible = annotation.legibility == "legible"
    return Writing(annotation.utf8_string, x, y, width, height, legible=legible, kind=annotation.kind)


def _writings(raw: RawFolder, file: _File, numbers: list[int], path: Path) -> list[Writing]:
    found = []
    for number in numbers:
        if annotation := file.anns.get(str(number)):
            found.append(_writing(annotation))
        else:
            raw.dirty.add(f"{path}: refers to annotation {number}, which does not exist")
    return found


@source("COCO-Text", "coco_text/COCO_Text.json")
def writings(raw: RawFolder, path: Path) -> Iterator[Entry[list[Writing]]]:
    unreadable = DirtyRecords()  # Each is counted below, where something refers to it.
    file = read_document(path, _File, unreadable)
    raw.dirty.first = unreadable.first
    for image_id, numbers in file.img_to_anns.items():
        with raw.dirty.skipping():
            image = look_up(file.imgs, image_id, what="image", place=path)
            if image.set != "test":
                official_test = "COCO-Text" if image.set == "val" else ""
                on_image = _writings(raw, file, numbers, path)
                yield Entry(image_id, _photo(raw, image), on_image, official_test=official_test)
