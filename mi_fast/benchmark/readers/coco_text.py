"""COCO-Text v1: boxes around the writing in COCO's photos."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Struct, field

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


@source("COCO-Text", "coco_text/COCO_Text.json")
def writings(raw: RawFolder, path: Path) -> Iterator[Entry[list[Writing]]]:
    file = read_document(path, _File)
    for image_id, numbers in file.img_to_anns.items():
        image = look_up(file.imgs, image_id, what="image", place=path)
        if image.set == "test":
            continue
        annotations = [look_up(file.anns, str(number), what="annotation", place=path) for number in numbers]
        yield Entry(image_id, _photo(raw, image), [_writing(annotation) for annotation in annotations])
