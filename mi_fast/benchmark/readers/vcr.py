"""VCR: commonsense questions on film stills, whose sentences point at detected people and objects."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Mark, stated_size
from mi_fast.benchmark.parsing import look_up, read_document, read_jsonl
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

_Sentence = list[str | list[int]]  # Words, and lists of the objects that are meant, by their positions.
_Corners = Annotated[list[float], msgspec.Meta(min_length=4)]  # x0, y0, x1, y1, and then a confidence.


class GroundedQuestion(Struct):
    """`mentions` are the people and objects that the question or any choice names, in the order of detection."""

    text: str
    answer: str
    wrong: list[str]
    mentions: list[Mark]


class _Line(Struct):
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


def _numbered_names(objects: list[str]) -> list[str]:
    """Such as "person 1", "dog 1", "person 2"."""
    counts: Counter[str] = Counter()
    names = []
    for kind in objects:
        counts[kind] += 1
        names.append(f"{kind} {counts[kind]}")
    return names


def _question(line: _Line, boxes: list[list[float]], place: str) -> GroundedQuestion:
    names = _numbered_names(line.objects)
    mentioned: set[int] = set()

    def spell(sentence: _Sentence) -> str:
        """Also notes the objects that the sentence mentions."""
        words = []
        for token in sentence:
            if isinstance(token, str):
                words.append(token)
            else:
                mentioned.update(token)
                meant = [look_up(names, position, what="object", place=place) for position in token]
                words.append(" and ".join(meant))
        return " ".join(words)

    text = spell(line.question)
    choices = [spell(choice) for choice in line.answer_choices]
    mentions = []
    for position in sorted(mentioned):
        x0, y0, x1, y1 = look_up(boxes, position, what="box", place=place)[:4]
        mentions.append(Mark(text=names[position], x=x0, y=y0, width=x1 - x0, height=y1 - y0))
    answer = look_up(choices, line.answer_label, what="answer", place=place)
    wrong = [choice for choice in choices if choice != answer]
    return GroundedQuestion(text=text, answer=answer, wrong=wrong, mentions=mentions)


@source("VCR", "VCR/val.jsonl")
def questions(raw: RawFolder, path: Path) -> Iterator[Entry[GroundedQuestion]]:
    stills: dict[str, _Metadata] = {}
    for number, line in read_jsonl(path, _Line, raw.dirty):
        photo = raw.photo(f"VCR/vcr1images/{line.img_fn}")
        box_file = raw.photo(f"VCR/vcr1images/{line.metadata_fn}")
        if not (photo.found and box_file.found):
            # The two come in one archive and either is useless alone, so either counts as a missing photo.
            missing = box_file if photo.found else photo
            yield Entry(line.annot_id, missing, GroundedQuestion(text="", answer="", wrong=[], mentions=[]))
            continue
        with raw.dirty.skipping():
            if box_file.path not in stills:
                stills[box_file.path] = read_document(raw.root / box_file.path, _Metadata, raw.dirty)
            still = stills[box_file.path]
            photo.size = stated_size(still.width, still.height)
            yield Entry(line.annot_id, photo, _question(line, still.boxes, place=f"{path}:{number}"))
