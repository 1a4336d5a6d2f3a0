"""Draws a task's rows from its records and writes them."""

import hashlib
import posixpath
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BufferedRandom
from itertools import accumulate, islice
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from mi_fast.benchmark.derivation import Derivation, Draw, random_order
from mi_fast.benchmark.identity import PhotoIndex
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.records import Entry
from mi_fast.benchmark.results import HELD_OUT_PHOTO, MISSING_PHOTO, Settings, TaskResult
from mi_fast.benchmark.rows import ignores_exif
from mi_fast.schema.rows import Dropped, Record
from mi_fast.schema.tasks import TaskSpec

_ENCODER = msgspec.json.Encoder()


@dataclass(frozen=True)
class Destination:
    """Rows are written under `staging`. `raw_from` is the way from each split's final folder to the raw folder."""

    staging: Path
    raw_from: dict[str, str]


def task_file(folder: Path, split: str, name: str) -> Path:
    return folder / split / f"{name}.jsonl"


@contextmanager
def row_writer(staging: Path, name: str, result: TaskResult) -> Iterator[Callable[[str, Record], None]]:
    """Yields `write(split, row)`, which keeps count in `result`. A split with no row gets no file."""
    files: dict[str, BufferedRandom] = {}

    def write(split: str, row: Record) -> None:
        if split not in files:
            path = task_file(staging, split, name)
            path.parent.mkdir(exist_ok=True)
            files[split] = stack.enter_context(path.open("w+b"))
        files[split].write(_ENCODER.encode(row) + b"\n")
        result.rows[split] = result.rows.get(split, 0) + 1

    with ExitStack() as stack:
        yield write
        for split, file in files.items():
            file.seek(0)
            result.sha256[split] = hashlib.file_digest(file, "sha256").hexdigest()


def sample(
    make: Callable[[int], Record], count: int, cap: int | None, rng: Random, result: TaskResult
) -> Iterator[Record]:
    """A uniform sample of up to `cap` of the candidates in `range(count)` that `make` does not drop.

    Candidates are tried in a random order until the cap is met, so the work depends on the cap and not on `count`.
    """
    wanted = count if cap is None else min(cap, count)
    order = random_order(count, rng)
    batch: Sequence[int] = range(count) if wanted == count else sorted(islice(order, wanted))
    while batch:
        for candidate in batch:
            try:
                yield make(candidate)
                wanted -= 1
            except Dropped as reason:
                result.drop(str(reason))
        batch = () if len(batch) == count else sorted(islice(order, wanted))


def write_task(
    spec: TaskSpec,
    derivation: Derivation,
    records: Sequence[Entry[Any]],
    raw: RawFolder,
    index: PhotoIndex,
    settings: Settings,
    destination: Destination,
) -> TaskResult:
    result = TaskResult()
    training = spec.split == "train"
    usable, counts = [], []
    for record in records:
        if not (count := derivation.rows_in(record.data)):
            continue
        result.candidates += count
        if not record.photo.found:
            result.drop(MISSING_PHOTO, count)
            result.missing_photo = result.missing_photo or record.photo.path
        elif training and index.is_held_out(record.photo.key):
            result.drop(HELD_OUT_PHOTO, count)
        else:
            usable.append(record)
            counts.append(count)
    starts = [0, *accumulate(counts)]
    rng = Random(f"{settings.seed}/{spec.name}")

    def split_of(record: Entry[Any]) -> str:
        if not training:
            return "test"
        held_back = index.is_for_validation(record.photo.key, settings.seed, settings.valid_fraction)
        return "valid" if held_back or record.validation_only else "train"

    def make(candidate: int) -> Record:
        position = bisect_right(starts, candidate) - 1
        record, item = usable[position], candidate - starts[position]
        fields = derivation.derive(Draw(raw, usable, record, item, rng))
        if "options" in fields:
            rng.shuffle(fields["options"])
        split, path = split_of(record), record.photo.path
        row = {"split": split, "task": spec.name, "id": f"{record.id}-{item}"}
        row["image"] = posixpath.join(destination.raw_from[split], path)
        if ignores_exif(path):
            row["orientation"] = "stored"
        return row | fields

    with row_writer(destination.staging, spec.name, result) as write:
        for row in sample(make, starts[-1], settings.cap if training else settings.test_cap, rng, result):
            write(row.pop("split"), row)
    return result
