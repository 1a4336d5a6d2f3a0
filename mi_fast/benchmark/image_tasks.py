"""Draws the records of one of MultiInstruct's tasks from its entries, and writes each to its split."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

from mi_fast.benchmark.completeness import rows_of_whole_split
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.entries import Entry
from mi_fast.benchmark.fields import ignores_exif
from mi_fast.benchmark.identity import PhotoIndex
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.results import HELD_OUT_PHOTO, INSTRUCTION_SET, MISSING_PHOTO, OFFICIAL_TEST, TaskResult
from mi_fast.benchmark.sampling import sample
from mi_fast.benchmark.settings import Settings
from mi_fast.benchmark.sources import Loaded
from mi_fast.benchmark.task_files import record_writer
from mi_fast.benchmark.tasks import DERIVATIONS
from mi_fast.schema.rows import Record


@dataclass(frozen=True)
class Destination:
    """Records are written under `staging`. `raw_from` is the way from each split's final folder to the raw folder."""

    staging: Path
    raw_from: dict[str, str]


@dataclass(frozen=True)
class _Candidates:
    """The candidate rows of `entries`, numbered from 0 to `count`. Those of `entries[i]` begin at `starts[i]`."""

    entries: list[Entry[Any]]
    starts: list[int]
    count: int

    def locate(self, number: int) -> tuple[Entry[Any], int]:
        """A candidate's entry, and which of that entry's rows it is."""
        position = bisect_right(self.starts, number) - 1
        return self.entries[position], number - self.starts[position]


def _usable_candidates(
    entries: Iterable[Entry[Any]],
    rows_in: Callable[[Any], int],
    *,
    avoid: frozenset[str],
    settings: Settings,
    result: TaskResult,
) -> _Candidates:
    """Leaves out, and counts in `result`, the entries that are not wanted, or whose photo is missing or in `avoid`."""
    usable = []
    starts = []
    total = 0
    for entry in entries:
        count = rows_in(entry.data)
        if not count:
            continue
        result.candidates += count
        if entry.left_out:
            result.drop(entry.left_out, count)
        elif entry.official_test and settings.train_splits_only:
            result.drop(OFFICIAL_TEST, count)
        elif not entry.photo.found:
            result.drop(MISSING_PHOTO, count)
            result.missing_photo = result.missing_photo or entry.photo.path
        elif entry.photo.key in avoid:
            result.drop(HELD_OUT_PHOTO, count)
        else:
            usable.append(entry)
            starts.append(total)
            total += count
    return _Candidates(entries=usable, starts=starts, count=total)


def _training_split(entry: Entry[Any], index: PhotoIndex, settings: Settings) -> str:
    held_back = index.is_for_validation(entry.photo.key, seed=settings.seed, fraction=settings.valid_fraction)
    return "valid" if held_back or entry.validation_only else "train"


def derive_fields(
    name: str, entry: Entry[Any], index: int, *, all_entries: Sequence[Entry[Any]], root: Path, rng: Random
) -> Record:
    """All of a record but its task, id and picture. Raises Dropped. Photos' paths start at `root`."""
    fields = DERIVATIONS[name].derive(Draw(entry, index, all_entries=all_entries, root=root, rng=rng))
    if "options" in fields:
        rng.shuffle(fields["options"])
    return fields


def write_image_task(
    name: str,
    sources: Sequence[Loaded[Any]],
    *,
    raw: RawFolder,
    index: PhotoIndex,
    settings: Settings,
    destination: Destination,
) -> TaskResult:
    derivation = DERIVATIONS[name]
    is_training = TASKS[name].split == "train"
    result = TaskResult(instruction_set=INSTRUCTION_SET)
    for source in sources:
        result.drop_dirty(source.dirty)
    entries = chain.from_iterable(source.entries for source in sources)
    avoid = index.held_out_by_any_key if is_training else frozenset()
    candidates = _usable_candidates(entries, derivation.rows_in, avoid=avoid, settings=settings, result=result)
    rng = Random(f"{settings.seed}/{name}")

    def make(number: int) -> tuple[str, Record]:
        """A candidate's split and record."""
        entry, item = candidates.locate(number)
        fields = derive_fields(name, entry, item, all_entries=candidates.entries, root=raw.root, rng=rng)
        split = _training_split(entry, index, settings) if is_training else "test"
        if entry.official_test and split == "train":
            counts = result.official_test_rows
            counts[entry.official_test] = counts.get(entry.official_test, 0) + 1
        image = f"{destination.raw_from[split]}/{entry.photo.path}"
        record = {"task": name, "id": f"{entry.id}-{item}", "image": image}
        if ignores_exif(entry.photo.path):
            record["orientation"] = "stored"
        return split, record | fields

    cap = settings.cap if is_training else settings.test_cap
    with record_writer(destination.staging, name, result) as write:
        for split, record in sample(make, count=candidates.count, cap=cap, rng=rng, result=result):
            write(split, record)
    if not is_training:
        result.expected = rows_of_whole_split(name, result)
    return result
