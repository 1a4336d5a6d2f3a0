"""VAW: attributes that objects in Visual Genome's photos have and lack."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.readers.coco import Bbox
from mi_fast.benchmark.records import Entry


class Attributes(Struct, gc=False):
    image_id: int | str
    instance_id: int | str
    instance_bbox: Bbox
    positive_attributes: list[str]
    negative_attributes: list[str]


@source("VAW", "VAW/vaw_dataset/data/{0}.json", parts=("train_part1", "train_part2", "val"))
def attributes(raw: RawFolder, path: Path) -> Iterator[Entry[Attributes]]:
    for each in read_document(path, list[Attributes]):
        yield Entry(str(each.instance_id), raw.genome_photo(each.image_id), each)
