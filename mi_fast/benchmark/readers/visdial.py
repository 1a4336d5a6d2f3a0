"""VisDial 1.0: a record for each dialogue, as its questions and answers."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.parsing import look_up, read_document
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.records import Entry


class _Turn(Struct, gc=False):
    question: int
    answer: int


class _Dialogue(Struct):
    image_id: int
    dialog: list[_Turn]


class _Data(Struct):
    questions: list[str]
    answers: list[str]
    dialogs: list[_Dialogue]


class _File(Struct):
    data: _Data


@source("VisDial", "visdial/visdial_1.0_val.json")
def dialogues(raw: RawFolder, path: Path) -> Iterator[Entry[list[tuple[str, str]]]]:
    data = read_document(path, _File).data
    for each in data.dialogs:
        photo = raw.photo(f"visdial/VisualDialog_val2018/VisualDialog_val2018_{each.image_id:012d}.jpg")
        turns = [
            (
                look_up(data.questions, turn.question, "question", path),
                look_up(data.answers, turn.answer, "answer", path),
            )
            for turn in each.dialog
        ]
        yield Entry(str(each.image_id), photo, turns)
