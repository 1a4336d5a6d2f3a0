"""NLVR v1: statements about three boxes of shapes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from mi_fast.benchmark.parsing import read_jsonl
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.records import Entry, Statement

_FOLDER = "nlvr/nlvr/nlvr/test"
_PERMUTATIONS = range(6)


class _Entry(Struct):
    sentence: str
    label: Literal["true", "false"]
    identifier: str
    directory: str | int


@source("NLVR", f"{_FOLDER}/test.json")
def statements(raw: RawFolder, path: Path) -> Iterator[Entry[Statement]]:
    for _, entry in read_jsonl(path, _Entry):
        # The first permutation that exists, so that the test set is the same for every seed.
        paths = (f"{_FOLDER}/images/{entry.directory}/test-{entry.identifier}-{each}.png" for each in _PERMUTATIONS)
        yield Entry(
            entry.identifier, raw.photo(*paths), Statement(entry.sentence, "yes" if entry.label == "true" else "no")
        )
