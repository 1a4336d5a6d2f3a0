"""TDIUC: questions on COCO's photos, sorted by the skill that they test."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Photo
from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.readers.coco import PARTS
from mi_fast.benchmark.readers.vqa import Annotation, Answer, annotated_questions
from mi_fast.benchmark.sources import source

_OPENING_WORDS = 3
_ENOUGH_ANSWERS = 4
# Such photos seem to be Visual Genome's, but no file says which, so those of held-out tasks could not be avoided.
_FIRST_ID_BEYOND_COCO = 90_000_000
_NOT_OF_COCO = "the photo is not one of COCO's"

_Opening = tuple[str, ...]  # A question's type, and then none or more of its first words.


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


def _answers_by_opening(groups: dict[_Opening, list[TypedQuestion]]) -> dict[_Opening, list[str]]:
    """A question's answer counts for its opening, and for every shorter one down to the type alone."""
    answers: dict[_Opening, set[str]] = defaultdict(set)
    for opening, group in groups.items():
        for length in range(1, len(opening) + 1):
            answers[opening[:length]].update(question.answer for question in group)
    return {opening: sorted(found) for opening, found in answers.items()}


def _add_plausible_answers(questions: list[TypedQuestion]) -> None:
    """Takes them from the longest opening ("what material is", "what material", ...) that has enough."""
    groups: dict[_Opening, list[TypedQuestion]] = defaultdict(list)
    for question in questions:
        first_words = question.text.lower().split()[:_OPENING_WORDS]
        opening = (question.type, *first_words)
        groups[opening].append(question)
    answers = _answers_by_opening(groups)
    for longest, group in groups.items():
        used = longest
        while len(used) > 1 and len(answers[used]) < _ENOUGH_ANSWERS:
            used = used[:-1]
        for question in group:
            question.plausible = answers[used]


def _photo(raw: RawFolder, image_id: int) -> Photo:
    """COCO's, or the copy that TDIUC's own instructions put beside its questions."""
    photo = raw.coco_photo(image_id)
    copy = raw.photo(*(f"TDIUC/Images/{part}/COCO_{part}_{image_id:012d}.jpg" for part in PARTS), key=photo.key)
    return copy if copy.found and not photo.found else photo


@source(
    "TDIUC",
    "TDIUC/Questions/OpenEnded_mscoco_{0}_questions.json",
    "TDIUC/Annotations/mscoco_{0}_annotations.json",
    parts=PARTS,
    official_test="val2014",
)
def questions(raw: RawFolder, asked_path: Path, answers_path: Path) -> list[Entry[TypedQuestion]]:
    entries = []
    photo_of = cache(partial(_photo, raw))
    annotations = read_document(answers_path, _Annotations, raw.dirty).annotations
    for asked, annotation in annotated_questions(raw, asked_path, annotations):
        if annotation:
            answer = annotation.answers[0].answer
            question = TypedQuestion(text=asked.question, answer=answer, type=annotation.question_type)
            left_out = _NOT_OF_COCO if asked.image_id >= _FIRST_ID_BEYOND_COCO else ""
            entries.append(Entry(str(asked.question_id), photo_of(asked.image_id), question, left_out=left_out))
    _add_plausible_answers([entry.data for entry in entries])
    return entries
