"""GQA's balanced questions, whose numeric image ids are Visual Genome's."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder, genome_key, source
from mi_fast.benchmark.records import Entry, Question


class _Entry(Struct, gc=False, rename="camel"):
    image_id: str
    question: str
    answer: str


@source("GQA", "GQA/{0}_balanced_questions.json", parts=("train", "val"))
def questions(raw: RawFolder, path: Path) -> Iterator[Entry[Question]]:
    entries = read_document(path, dict[str, _Entry])
    image_ids = {entry.image_id for entry in entries.values()}
    photos = {each: raw.photo(f"GQA/images/{each}.jpg", key=genome_key(each)) for each in image_ids}
    for question_id, entry in entries.items():
        yield Entry(question_id, photos[entry.image_id], Question(entry.question, (entry.answer,)))
