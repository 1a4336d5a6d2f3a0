"""NLVR v1: statements about three boxes of shapes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Statement
from mi_fast.benchmark.parsing import read_jsonl
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

_FOLDER = "nlvr/nlvr/nlvr/test"
_PERMUTATIONS = 6  # A statement has a picture for each order of the three boxes.


class ShapeStatement(Statement, gc=False):
    sentence_id: str  # A sentence is asked of several scenes.


class _Line(Struct):
    sentence: str
    label: Literal["true", "false"]
    identifier: str
    directory: str | int


@source("NLVR", f"{_FOLDER}/test.json")
def statements(raw: RawFolder, path: Path) -> Iterator[Entry[ShapeStatement]]:
    for _, line in read_jsonl(path, _Line, raw.dirty):
        # The first permutation that exists, so that the test set is the same for every seed.
        stem = f"{_FOLDER}/images/{line.directory}/test-{line.identifier}"
        paths = [f"{stem}-{permutation}.png" for permutation in range(_PERMUTATIONS)]
        label = "yes" if line.label == "true" else "no"
        sentence_id, _, _ = line.identifier.partition("-")
        yield Entry(line.identifier, raw.photo(*paths), ShapeStatement(line.sentence, label, sentence_id))
