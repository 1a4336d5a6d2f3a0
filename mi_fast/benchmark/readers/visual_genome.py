"""Visual Genome: region captions, relationships and questions."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, field

from mi_fast.benchmark.entries import Entry, Mark, Packed, Question
from mi_fast.benchmark.parsing import read_items
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source


class Region(Mark, gc=False):
    text: str = field(name="phrase")


class Entity(Struct, gc=False, omit_defaults=True):
    """One end of a relationship. Some have a `name` and others `names`."""

    x: int | float
    y: int | float
    w: int | float
    h: int | float
    name: str = ""
    names: tuple[str, ...] = ()

    @property
    def mark(self) -> Mark:
        first_of_names = self.names[0] if self.names else ""
        return Mark(text=self.name or first_of_names, x=self.x, y=self.y, width=self.w, height=self.h)


class Relationship(Struct, gc=False):
    predicate: str
    subject: Entity
    object: Entity


class _Regions(Struct):
    id: int
    regions: list[Region]


class _Relationships(Struct):
    image_id: int
    relationships: list[Relationship]


class _Pair(Struct, gc=False):
    question: str
    answer: str


class _Pairs(Struct):
    id: int
    qas: list[_Pair]


@source("Visual Genome", "visual_genome/region_descriptions.json")
def regions(raw: RawFolder, path: Path) -> Iterator[Entry[Packed[Region]]]:
    decoder = msgspec.msgpack.Decoder(list[Region])
    for image in read_items(path, _Regions, raw.dirty):
        yield Entry(str(image.id), raw.genome_photo(image.id), Packed(image.regions, decoder))


@source("Visual Genome", "visual_genome/relationships.json")
def relationships(raw: RawFolder, path: Path) -> Iterator[Entry[Packed[Relationship]]]:
    decoder = msgspec.msgpack.Decoder(list[Relationship])
    for image in read_items(path, _Relationships, raw.dirty):
        yield Entry(str(image.image_id), raw.genome_photo(image.image_id), Packed(image.relationships, decoder))


@source("Visual Genome", "visual_genome/question_answers.json")
def questions(raw: RawFolder, path: Path) -> Iterator[Entry[Sequence[Question]]]:
    for image in read_items(path, _Pairs, raw.dirty):
        on_image = []
        for pair in image.qas:
            answer = pair.answer.strip().removesuffix(".")
            on_image.append(Question(pair.question, (answer,)))
        yield Entry(f"vg-{image.id}", raw.genome_photo(image.id), on_image)
