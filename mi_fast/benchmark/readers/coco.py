"""COCO 2014: captions and object boxes."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Mark
from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

PARTS = ("train2014", "val2014")
Bbox = tuple[int | float, int | float, int | float, int | float]  # x, y, width, height.


class CocoObject(Mark, gc=False):
    """`text` is the category. A crowd box covers many objects, so it can only rule answers out."""

    id: int
    crowd: bool


class _Image(Struct, gc=False):
    id: int
    width: int = 0
    height: int = 0


class _Category(Struct):
    id: int
    name: str


class _Instance(Struct, gc=False):
    id: int
    image_id: int
    category_id: int
    bbox: Bbox
    iscrowd: int | bool = 0


class _Instances(Struct):
    categories: list[_Category]
    annotations: list[_Instance]
    images: list[_Image] = []


class _Caption(Struct, gc=False):
    image_id: int
    caption: str


class _Captions(Struct):
    annotations: list[_Caption]


def read_objects(raw: RawFolder, path: Path) -> dict[int, list[CocoObject]]:
    """The objects of each image in a file of COCO's instance format. It also notes the photos' sizes."""
    file = read_document(path, _Instances, raw.dirty)
    names = {category.id: category.name for category in file.categories}
    for image in file.images:
        if image.width and image.height:
            raw.coco_photo(image.id).size = (image.width, image.height)
    by_image = defaultdict(list)
    for instance in file.annotations:
        category = names.get(instance.category_id)
        if category is None:
            raw.dirty.add(f"{path}: refers to category {instance.category_id}, which does not exist")
            continue
        x, y, width, height = instance.bbox
        mark = CocoObject(category, x, y, width, height, id=instance.id, crowd=bool(instance.iscrowd))
        by_image[instance.image_id].append(mark)
    return by_image


@source("COCO", "MSCOCO2014/annotations/instances_{0}.json", parts=PARTS, official_test="val2014")
def objects(raw: RawFolder, path: Path) -> Iterator[Entry[list[CocoObject]]]:
    for image_id, marks in read_objects(raw, path).items():
        yield Entry(str(image_id), raw.coco_photo(image_id), marks)


@source("COCO", "MSCOCO2014/annotations/captions_{0}.json", parts=PARTS, official_test="val2014")
def captions(raw: RawFolder, path: Path) -> Iterator[Entry[list[str]]]:
    by_image = defaultdict(list)
    for annotation in read_document(path, _Captions, raw.dirty).annotations:
        by_image[annotation.image_id].append(annotation.caption)
    for image_id, texts in by_image.items():
        yield Entry(str(image_id), raw.coco_photo(image_id), texts)
