"""VisDial 1.0: an entry for each dialogue, as its questions and answers."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.entries import Entry
from mi_fast.benchmark.parsing import look_up, read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source


class Turn(Struct, gc=False):
    """`candidates` are the hundred answers that the dataset's own metrics rank. The right one is among them."""

    question: str
    answer: str
    candidates: list[str]


class _Turn(Struct, gc=False):
    """Positions in the file's lists of questions and answers."""

    question: int
    answer: int
    answer_options: list[int] = []


class _Dialogue(Struct):
    image_id: int
    dialog: tuple[_Turn, ...]  # Without one of its turns, the later ones would have a wrong history.


class _Data(Struct):
    questions: list[str | None]
    answers: list[str | None]
    dialogs: list[_Dialogue]


class _File(Struct):
    data: _Data


def _spelled(turn: _Turn, data: _Data, path: Path) -> Turn:
    return Turn(
        question=look_up(data.questions, turn.question, what="question", place=path),
        answer=look_up(data.answers, turn.answer, what="answer", place=path),
        candidates=[look_up(data.answers, option, what="answer", place=path) for option in turn.answer_options],
    )


@source("VisDial", "visdial/visdial_1.0_val.json")
def dialogues(raw: RawFolder, path: Path) -> Iterator[Entry[list[Turn]]]:
    data = read_document(path, _File, raw.dirty).data
    for dialogue in data.dialogs:
        photo = raw.photo(f"visdial/VisualDialog_val2018/VisualDialog_val2018_{dialogue.image_id:012d}.jpg")
        with raw.dirty.skipping():
            yield Entry(str(dialogue.image_id), photo, [_spelled(turn, data, path) for turn in dialogue.dialog])
