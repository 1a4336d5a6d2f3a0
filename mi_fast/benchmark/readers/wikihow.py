"""wikiHow articles: a record for each illustrated step."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct

from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.records import Entry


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
    steps: list[_Step]


class _Article(Struct):
    methods: list[_Method] | None = None


@source("wikiHow", "wikihow/data")
def steps(raw: RawFolder, folder: Path) -> Iterator[Entry[Step]]:
    for path in sorted(folder.glob("*/wikihow.json")):
        article = f"wikihow/data/{path.parent.name}"
        for number, method in enumerate(read_document(path, _Article).methods or ()):
            headlines = [step.headline for step in method.steps]
            for position, step in enumerate(method.steps):
                if step.img:
                    # An article's rows quote each other's answers, so its pictures share a key and hence a split.
                    photo = raw.photo(f"{article}/image/{PurePosixPath(step.img).name}", key=article)
                    yield Entry(
                        f"{path.parent.name}-{number}-{position}", photo, Step(method.name, headlines, position)
                    )
