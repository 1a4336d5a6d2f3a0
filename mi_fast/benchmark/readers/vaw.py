"""VAW: attributes that objects in Visual Genome's photos have and lack."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Mark
from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.readers.coco import Bbox
from mi_fast.benchmark.sources import source


class Attributes(Struct, gc=False):
    image_id: int | str
    instance_id: int | str
    instance_bbox: Bbox
    positive_attributes: list[str]
    negative_attributes: list[str]

    @property
    def mark(self) -> Mark:
        x, y, width, height = self.instance_bbox
        return Mark(text="", x=x, y=y, width=width, height=height)


@source("VAW", "VAW/vaw_dataset/data/{0}.json", parts=("train_part1", "train_part2", "val"), official_test="val")
def attributes(raw: RawFolder, path: Path) -> Iterator[Entry[Attributes]]:
    for instance in read_document(path, list[Attributes], raw.dirty):
        yield Entry(str(instance.instance_id), raw.genome_photo(instance.image_id), instance)
