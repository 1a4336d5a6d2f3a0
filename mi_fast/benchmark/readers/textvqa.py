"""TextVQA: questions on the writing in photos."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Question
from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

_FOLDER = "TextVQA/train_val"


class _Question(Struct):
    question_id: int
    image_id: str
    question: str
    answers: list[str]


class _File(Struct):
    data: list[_Question]


@source("TextVQA", f"{_FOLDER}/TextVQA_0.5.1_val.json")
def questions(raw: RawFolder, path: Path) -> Iterator[Entry[Question]]:
    for asked in read_document(path, _File, raw.dirty).data:
        photo = raw.photo(f"{_FOLDER}/train_images/{asked.image_id}.jpg")
        yield Entry(str(asked.question_id), photo, Question(asked.question, asked.answers))
