"""TDIUC: questions on COCO's photos, sorted by the skill that they test."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct

from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.readers.coco import SPLITS
from mi_fast.benchmark.readers.vqa import Annotation, Answer, join
from mi_fast.benchmark.records import Entry

_OPENING_WORDS = 3
_ENOUGH_ANSWERS = 4


class TypedQuestion(Struct, gc=False):
    """`plausible` holds the answers that questions of this type and with this opening have."""

    text: str
    answer: str
    type: str
    plausible: Sequence[str] = ()


class _Annotation(Annotation, gc=False):
    question_type: str
    answers: Annotated[list[Answer], msgspec.Meta(min_length=1)]


class _Annotations(Struct):
    annotations: list[_Annotation]


def _add_plausible_answers(typed: list[TypedQuestion]) -> None:
    """Takes them from the longest opening ("what material is", "what material", ...) that has enough."""
    by_opening = defaultdict(list)
    for question in typed:
        by_opening[question.type, *question.text.lower().split()[:_OPENING_WORDS]].append(question)
    answers: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for opening, group in by_opening.items():
        for length in range(1, len(opening) + 1):
            answers[opening[:length]].update(question.answer for question in group)
    pools = {opening: sorted(found) for opening, found in answers.items()}
    for opening, group in by_opening.items():
        while len(opening) > 1 and len(pools[opening]) < _ENOUGH_ANSWERS:
            opening = opening[:-1]
        for question in group:
            question.plausible = pools[opening]


@source(
    "TDIUC",
    "TDIUC/Questions/OpenEnded_mscoco_{0}_questions.json",
    "TDIUC/Annotations/mscoco_{0}_annotations.json",
    parts=SPLITS,
)
def questions(raw: RawFolder, asked_path: Path, answers_path: Path) -> list[Entry[TypedQuestion]]:
    records = [
        Entry(
            str(asked.question_id),
            raw.coco_photo(asked.image_id),
            TypedQuestion(asked.question, annotation.answers[0].answer, annotation.question_type),
        )
        for asked, annotation in join(asked_path, read_document(answers_path, _Annotations).annotations)
        if annotation
    ]
    _add_plausible_answers([record.data for record in records])
    return records
