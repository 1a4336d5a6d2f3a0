"""Divides a build into jobs, such that no raw file is parsed by two of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mi_fast.benchmark.identity import PhotoIndex
from mi_fast.benchmark.natural_instructions import TextTask, write_text_task
from mi_fast.benchmark.raw import RawFolder, Source
from mi_fast.benchmark.records import Entry
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.results import Settings, TaskResult
from mi_fast.benchmark.sampling import Destination, write_task
from mi_fast.benchmark.tasks import DERIVATIONS

_TEXT_TASKS_PER_JOB = 64


@dataclass
class Outcome:
    tasks: dict[str, TaskResult] = field(default_factory=dict)
    held_out_keys: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class DatasetJob:
    """Reads the sources of `names`, and writes those of the tasks that are `wanted`."""

    root: Path
    names: Sequence[str]
    wanted: frozenset[str]
    index: PhotoIndex
    settings: Settings
    destination: Destination

    def input_bytes(self) -> int:
        return sum(
            path.stat().st_size for each in sources_of(self.names) for part in each.present(self.root) for path in part
        )

    def run(self) -> Outcome:
        raw, outcome = RawFolder(self.root, self.index.genome_sizes), Outcome()
        loaded: dict[Source[Any], list[Entry[Any]]] = {}
        # Tasks with the same sources follow each other, so that one large file's records are in memory at a time.
        order = sources_of(self.names)
        queue = sorted(self.names, key=lambda name: sorted(map(order.index, DERIVATIONS[name].sources)))
        for position, name in enumerate(queue):
            derivation = DERIVATIONS[name]
            loaded = {each: loaded[each] for each in sources_of(queue[position:]) if each in loaded}
            loaded |= {each: each.read(raw) for each in derivation.sources if each not in loaded}
            records = [record for each in derivation.sources for record in loaded[each]]
            if shares_held_out_photos(name):
                outcome.held_out_keys.update(record.photo.key for record in records)
            if name in self.wanted:
                outcome.tasks[name] = write_task(
                    TASKS[name], derivation, records, raw, self.index, self.settings, self.destination
                )
            del records
        return outcome


@dataclass(frozen=True)
class TextJob:
    tasks: Sequence[TextTask]
    settings: Settings
    staging: Path

    def input_bytes(self) -> int:
        return sum(task.path.stat().st_size for task in self.tasks)

    def run(self) -> Outcome:
        return Outcome({task.name: write_text_task(task, self.settings, self.staging) for task in self.tasks})


Job = DatasetJob | TextJob


def sources_of(names: Iterable[str]) -> list[Source[Any]]:
    return list(dict.fromkeys(each for name in names for each in DERIVATIONS[name].sources))


def shares_held_out_photos(name: str) -> bool:
    return TASKS[name].split == "test" and any(each.shares_photos for each in DERIVATIONS[name].sources)


def group_by_dataset(names: Sequence[str]) -> list[list[str]]:
    """Tasks that have a dataset in common, directly or through a third task, end up in one group."""
    groups: list[set[str]] = []
    datasets = {name: {each.dataset for each in DERIVATIONS[name].sources} for name in names}
    for own in datasets.values():
        groups = [
            *(group for group in groups if not group & own),
            own.union(*(group for group in groups if group & own)),
        ]
    return [[name for name in names if datasets[name] <= group] for group in groups]


def text_jobs(tasks: Sequence[TextTask], settings: Settings, staging: Path) -> list[Job]:
    starts = range(0, len(tasks), _TEXT_TASKS_PER_JOB)
    return [TextJob(tasks[start : start + _TEXT_TASKS_PER_JOB], settings, staging) for start in starts]
