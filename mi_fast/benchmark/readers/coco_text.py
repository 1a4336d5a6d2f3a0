"""COCO-Text v1: boxes around the writing in COCO's photos."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct, field

from mi_fast.benchmark.parsing import look_up, read_document
from mi_fast.benchmark.raw import RawFolder, coco_key, source
from mi_fast.benchmark.readers.coco import Bbox
from mi_fast.benchmark.records import Entry, Mark

TEXT_TYPES = ("machine printed", "handwritten", "others")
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
    kind: Literal["machine printed", "handwritten", "others"] = field(name="class")
    utf8_string: str = ""


class _File(Struct, rename="camel"):
    imgs: dict[str, _Image]
    img_to_anns: dict[str, list[int]]
    anns: dict[str, _Annotation]


@source("COCO-Text", "coco_text/COCO_Text.json")
def writings(raw: RawFolder, path: Path) -> Iterator[Entry[list[Writing]]]:
    file = read_document(path, _File)
    for image_id, numbers in file.img_to_anns.items():
        image = look_up(file.imgs, image_id, "image", path)
        if image.set == "test":
            continue
        _, folder, number = Path(image.file_name).stem.split("_")
        size = (image.width, image.height) if image.width and image.height else None
        photo = raw.photo(f"MSCOCO2014/{folder}/{image.file_name}", key=coco_key(int(number)), size=size)
        annotations = (look_up(file.anns, str(each), "annotation", path) for each in numbers)
        marks = [Writing(each.utf8_string, *each.bbox, each.legibility == "legible", each.kind) for each in annotations]
        yield Entry(image_id, photo, marks)
