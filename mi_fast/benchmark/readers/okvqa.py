"""OK-VQA: questions on COCO's photos that need outside knowledge."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Question
from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.readers.vqa import Annotation, Answer, annotated_questions
from mi_fast.benchmark.sources import source


class _Annotation(Annotation, gc=False):
    answers: list[Answer]


class _Annotations(Struct):
    annotations: list[_Annotation]


@source(
    "OK-VQA",
    "OK-VQA/{0}/OpenEnded_mscoco_{0}2014_questions.json",
    "OK-VQA/{0}/mscoco_{0}2014_annotations.json",
    parts=("train", "val"),
    official_test="val",
)
def questions(raw: RawFolder, asked_path: Path, answers_path: Path) -> Iterator[Entry[Question]]:
    annotations = read_document(answers_path, _Annotations, raw.dirty).annotations
    for asked, annotation in annotated_questions(raw, asked_path, annotations):
        answers = [vote.answer for vote in annotation.answers] if annotation else []
        yield Entry(str(asked.question_id), raw.coco_photo(asked.image_id), Question(asked.question, answers))
