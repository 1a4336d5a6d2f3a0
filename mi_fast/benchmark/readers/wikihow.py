"""wikiHow articles: an entry for each illustrated step."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct

from mi_fast.benchmark.entries import Entry
from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source


class Step(Struct, gc=False):
    """The pictured step is `headlines[position]`."""

    method: str
    headlines: list[str]
    position: int


class _Step(Struct, gc=False):
    headline: str
    img: str | None = None


class _Method(Struct):
    name: str
    steps: tuple[_Step, ...]  # Without one of them, others would seem to follow each other.


class _Article(Struct):
    methods: list[_Method] | None = None


def _illustrated_steps(raw: RawFolder, article: str, method: _Method, method_number: int) -> Iterator[Entry[Step]]:
    folder = f"wikihow/data/{article}"
    headlines = [step.headline for step in method.steps]
    for position, step in enumerate(method.steps):
        if not step.img:
            continue
        # An article's rows quote each other's answers, so its pictures share a key and hence a split.
        photo = raw.photo(f"{folder}/image/{PurePosixPath(step.img).name}", key=folder)
        pictured = Step(method=method.name, headlines=headlines, position=position)
        yield Entry(f"{article}-{method_number}-{position}", photo, pictured)


@source("wikiHow", "wikihow/data")
def steps(raw: RawFolder, folder: Path) -> Iterator[Entry[Step]]:
    for path in sorted(folder.glob("*/wikihow.json")):
        with raw.dirty.skipping():  # An article's file is one record of many.
            for number, method in enumerate(read_document(path, _Article, raw.dirty).methods or []):
                yield from _illustrated_steps(raw, path.parent.name, method, number)
