"""Divides a build into jobs, such that no raw file is parsed by two of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mi_fast.benchmark.identity import PhotoIndex
from mi_fast.benchmark.image_tasks import Destination, write_image_task
from mi_fast.benchmark.natural_instructions import TextTask, read_text_task, write_text_task
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.results import TaskResult
from mi_fast.benchmark.settings import Settings
from mi_fast.benchmark.sources import Loaded, Source
from mi_fast.benchmark.tasks import DERIVATIONS
from mi_fast.runtime.errors import UserError

_TEXT_TASKS_PER_JOB = 64


@dataclass
class Outcome:
    """What a job made of its tasks, and the photos of those that training must avoid."""

    tasks: dict[str, TaskResult] = field(default_factory=dict)
    held_out_keys: dict[str, set[str]] = field(default_factory=dict)  # By task.
    malformed: dict[str, str] = field(default_factory=dict)  # As in `BuildReport`.


@dataclass(frozen=True)
class DatasetJob:
    """Reads the sources of the tasks in `names`, and writes those of the tasks that are `wanted`."""

    root: Path
    names: Sequence[str]
    wanted: frozenset[str]
    index: PhotoIndex
    settings: Settings
    destination: Destination

    def input_bytes(self) -> int:
        return sum(source.input_bytes(self.root) for source in sources_of(self.names))

    def run(self) -> Outcome:
        raw = RawFolder(self.root)
        outcome = Outcome()
        loaded: dict[Source[Any], Loaded[Any] | None] = {}  # None stands for a source with a malformed file.
        queue = _sorted_by_source(self.names)
        for position, name in enumerate(queue):
            still_needed = sources_of(queue[position:])
            loaded = {source: loaded[source] for source in still_needed if source in loaded}
            for source in DERIVATIONS[name].sources:
                if source not in loaded and source.present(self.root):
                    loaded[source] = _read(source, raw, outcome)
            self._write(
                name, [sound for source in DERIVATIONS[name].sources if (sound := loaded.get(source))], raw, outcome
            )
        return outcome

    def _write(self, name: str, sources: list[Loaded[Any]], raw: RawFolder, outcome: Outcome) -> None:
        if not sources:
            return
        if shares_held_out_photos(name):
            outcome.held_out_keys[name] = {entry.photo.key for source in sources for entry in source.entries}
        if name in self.wanted:
            outcome.tasks[name] = write_image_task(
                name, sources, raw=raw, index=self.index, settings=self.settings, destination=self.destination
            )


def _read(source: Source[Any], raw: RawFolder, outcome: Outcome) -> Loaded[Any] | None:
    try:
        return source.read(raw)
    except UserError as error:
        outcome.malformed[str(error)] = source.dataset
        return None


@dataclass(frozen=True)
class TextJob:
    """Writes some of Natural Instructions' tasks."""

    tasks: Sequence[TextTask]
    settings: Settings
    staging: Path

    def input_bytes(self) -> int:
        return sum(task.path.stat().st_size for task in self.tasks)

    def run(self) -> Outcome:
        outcome = Outcome()
        for task in self.tasks:
            try:
                instances = read_text_task(task)
            except UserError as error:
                outcome.malformed[str(error)] = task.name
            else:
                outcome.tasks[task.name] = write_text_task(task, instances, self.settings, self.staging)
        return outcome


Job = DatasetJob | TextJob


def sources_of(names: Iterable[str]) -> list[Source[Any]]:
    """The sources that these tasks read, each once."""
    sources = (source for name in names for source in DERIVATIONS[name].sources)
    return list(dict.fromkeys(sources))


def _sorted_by_source(names: Sequence[str]) -> list[str]:
    """Tasks with the same sources follow each other, so that one large file's entries are in memory at a time."""
    sources = sources_of(names)

    def source_numbers(name: str) -> list[int]:
        return sorted(sources.index(source) for source in DERIVATIONS[name].sources)

    return sorted(names, key=source_numbers)


def shares_held_out_photos(name: str) -> bool:
    """Whether this is a held-out task whose photos occur in other datasets too."""
    return TASKS[name].split == "test" and any(source.shares_photos for source in DERIVATIONS[name].sources)


def group_by_source(names: Sequence[str]) -> list[list[str]]:
    """Tasks that have a source in common, directly or through a third task, end up in one group."""
    sources_by_task = {name: set(DERIVATIONS[name].sources) for name in names}
    source_groups: list[set[Source[Any]]] = []
    for sources in sources_by_task.values():
        linked = [group for group in source_groups if group & sources]
        source_groups = [group for group in source_groups if group not in linked]
        source_groups.append(sources.union(*linked))

    task_groups = []
    for group in source_groups:
        task_groups.append([name for name in names if sources_by_task[name] <= group])
    return task_groups


def text_jobs(tasks: Sequence[TextTask], settings: Settings, staging: Path) -> list[Job]:
    jobs: list[Job] = []
    for start in range(0, len(tasks), _TEXT_TASKS_PER_JOB):
        share = tasks[start : start + _TEXT_TASKS_PER_JOB]
        jobs.append(TextJob(tasks=share, settings=settings, staging=staging))
    return jobs
