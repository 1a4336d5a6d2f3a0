"""GQA's balanced questions, whose numeric image ids are Visual Genome's."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Question
from mi_fast.benchmark.identity import genome_key
from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source


class _Question(Struct, gc=False, rename="camel"):
    image_id: str
    question: str
    answer: str


@source("GQA", "GQA/{0}_balanced_questions.json", parts=("train", "val"), official_test="val")
def questions(raw: RawFolder, path: Path) -> Iterator[Entry[Question]]:
    by_id = read_document(path, dict[str, _Question], raw.dirty)
    image_ids = {asked.image_id for asked in by_id.values()}
    photos = {image_id: raw.photo(f"GQA/images/{image_id}.jpg", key=genome_key(image_id)) for image_id in image_ids}
    for question_id, asked in by_id.items():
        yield Entry(question_id, photos[asked.image_id], Question(asked.question, answers=(asked.answer,)))
