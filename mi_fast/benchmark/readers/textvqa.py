"""TextVQA: questions on the writing in photos."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.records import Entry, Question

_FOLDER = "TextVQA/train_val"


class _Entry(Struct):
    question_id: int
    image_id: str
    question: str
    answers: list[str]


class _File(Struct):
    data: list[_Entry]


@source("TextVQA", f"{_FOLDER}/TextVQA_0.5.1_val.json")
def questions(raw: RawFolder, path: Path) -> Iterator[Entry[Question]]:
    for entry in read_document(path, _File).data:
        photo = raw.photo(f"{_FOLDER}/train_images/{entry.image_id}.jpg")
        yield Entry(str(entry.question_id), photo, Question(entry.question, entry.answers))
