"""VCR: commonsense questions on film stills, whose sentences point at detected people and objects."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct

from mi_fast.benchmark.parsing import look_up, read_document, read_jsonl
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.records import Entry, Mark

_Sentence = list[str | list[int]]
_Corners = Annotated[list[float], msgspec.Meta(min_length=4)]


class GroundedQuestion(Struct):
    """`mentions` are the people and objects that the question or any choice names, in the order of detection."""

    text: str
    answer: str
    wrong: list[str]
    mentions: list[Mark]


class _Entry(Struct):
    annot_id: str
    img_fn: str
    metadata_fn: str
    objects: list[str]
    question: _Sentence
    answer_choices: list[_Sentence]
    answer_label: int


class _Metadata(Struct):
    boxes: list[_Corners]
    width: int = 0
    height: int = 0


def _question(entry: _Entry, boxes: list[list[float]], place: str) -> GroundedQuestion:
    names = [f"{kind} {entry.objects[: position + 1].count(kind)}" for position, kind in enumerate(entry.objects)]
    mentioned: set[int] = set()

    def spell(token: str | list[int]) -> str:
        if isinstance(token, str):
            return token
        mentioned.update(token)
        return " and ".join(look_up(names, each, "object", place) for each in token)

    text, *choices = (" ".join(map(spell, sentence)) for sentence in (entry.question, *entry.answer_choices))
    mentions = []
    for position in sorted(mentioned):
        x0, y0, x1, y1, *_ = look_up(boxes, position, "box", place)
        mentions.append(Mark(names[position], x0, y0, x1 - x0, y1 - y0))
    answer = look_up(choices, entry.answer_label, "answer", place)
    return GroundedQuestion(text, answer, [choice for choice in choices if choice != answer], mentions)


@source("VCR", "VCR/val.jsonl")
def questions(raw: RawFolder, path: Path) -> Iterator[Entry[GroundedQuestion]]:
    stills: dict[str, _Metadata] = {}
    for line, entry in read_jsonl(path, _Entry):
        photo, metadata = (raw.photo(f"VCR/vcr1images/{name}") for name in (entry.img_fn, entry.metadata_fn))
        if not (photo.found and metadata.found):  # The two come in one archive, and either is useless alone.
            yield Entry(entry.annot_id, metadata if photo.found else photo, GroundedQuestion("", "", [], []))
            continue
        if metadata.path not in stills:
            stills[metadata.path] = read_document(raw.root / metadata.path, _Metadata)
        still = stills[metadata.path]
        photo.size = (still.width, still.height) if still.width and still.height else None
        yield Entry(entry.annot_id, photo, _question(entry, still.boxes, f"{path}:{line}"))
