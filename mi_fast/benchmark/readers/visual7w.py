"""Visual7W, whose image ids are Visual Genome's: telling for training, pointing held out."""

from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

from msgspec import Struct, field

from mi_fast.benchmark.entries import Entry, Mark, Photo, Question
from mi_fast.benchmark.identity import genome_key
from mi_fast.benchmark.parsing import look_up, read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

Choice = TypeVar("Choice")  # A text in telling, and a box's id in pointing.


class PointingQuestion(Struct, gc=False):
    text: str
    answer: Mark
    wrong: list[Mark]


class _Pair(Struct, Generic[Choice], gc=False):
    qa_id: int
    question: str
    answer: Choice
    multiple_choices: list[Choice]


class _Image(Struct, Generic[Choice]):
    image_id: int
    split: str
    qa_pairs: list[_Pair[Choice]]


class _Box(Mark, gc=False):
    text: str = field(name="name")
    box_id: int


class _Telling(Struct):
    images: list[_Image[str]]


class _Pointing(Struct):
    images: list[_Image[int]]
    boxes: list[_Box]


def _photo(raw: RawFolder, image_id: int) -> Photo:
    return raw.photo(f"visual7w/images/v7w_{image_id}.jpg", key=genome_key(image_id))


@source("Visual7W", "visual7w/dataset_v7w_telling.json")
def telling(raw: RawFolder, path: Path) -> Iterator[Entry[Question]]:
    for image in read_document(path, _Telling, raw.dirty).images:
        if image.split not in ("train", "val"):
            continue
        photo = _photo(raw, image.image_id)
        for pair in image.qa_pairs:
            question = Question(pair.question, answers=(pair.answer,), wrong=pair.multiple_choices)
            yield Entry(str(pair.qa_id), photo, question, official_test="Visual7W" if image.split == "val" else "")


@source("Visual7W", "visual7w/dataset_v7w_pointing.json", shares_photos=True)
def pointing(raw: RawFolder, path: Path) -> Iterator[Entry[PointingQuestion]]:
    file = read_document(path, _Pointing, raw.dirty)
    boxes: dict[int, Mark] = {box.box_id: box for box in file.boxes}
    for image in file.images:
        if image.split != "test":
            continue
        photo = _photo(raw, image.image_id)
        for pair in image.qa_pairs:
            with raw.dirty.skipping():
                answer = look_up(boxes, pair.answer, what="box", place=path)
                wrong = [look_up(boxes, box_id, what="box", place=path) for box_id in pair.multiple_choices]
                yield Entry(str(pair.qa_id), photo, PointingQuestion(pair.question, answer, wrong))
