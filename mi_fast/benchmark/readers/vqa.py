"""VQAv2, and the pair of question and annotation files that OK-VQA and TDIUC have from it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Question
from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.readers.coco import PARTS
from mi_fast.benchmark.sources import source


class Asked(Struct, gc=False):
    question_id: int
    image_id: int
    question: str


class Annotation(Struct, gc=False):
    question_id: int


class Answer(Struct, gc=False):
    answer: str


A = TypeVar("A", bound=Annotation)


class _Questions(Struct):
    questions: list[Asked]


class _Annotation(Annotation, gc=False):
    multiple_choice_answer: str


class _Annotations(Struct):
    annotations: list[_Annotation]


def annotated_questions(raw: RawFolder, asked_path: Path, annotations: list[A]) -> Iterator[tuple[Asked, A | None]]:
    """Each question of a file, with its annotation if it has one."""
    by_id = {annotation.question_id: annotation for annotation in annotations}
    for asked in read_document(asked_path, _Questions, raw.dirty).questions:
        yield asked, by_id.get(asked.question_id)


@source(
    "VQAv2",
    "VQA_V2/v2_OpenEnded_mscoco_{0}_questions.json",
    "VQA_V2/v2_mscoco_{0}_annotations.json",
    parts=PARTS,
    official_test="val2014",
)
def questions(raw: RawFolder, asked_path: Path, answers_path: Path) -> Iterator[Entry[Sequence[Question]]]:
    by_image = defaultdict(list)
    annotations = read_document(answers_path, _Annotations, raw.dirty).annotations
    for asked, annotation in annotated_questions(raw, asked_path, annotations):
        answers = (annotation.multiple_choice_answer,) if annotation else ()
        by_image[asked.image_id].append(Question(asked.question, answers))
    for image_id, on_image in by_image.items():
        yield Entry(f"vqa-{image_id}", raw.coco_photo(image_id), on_image)
