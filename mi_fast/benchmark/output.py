"""The output folder. Only files that its manifest lists are ever replaced or removed."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from mi_fast.benchmark.instruction_sets import first_instructions
from mi_fast.benchmark.manifest import Manifest, read_manifest, write_manifest
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.results import BuildReport, TaskResult
from mi_fast.benchmark.settings import Settings
from mi_fast.benchmark.task_files import task_file
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic, has_checksum, remove
from mi_fast.runtime.locks import LOCK_FILE, sole_user
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.splits import MANIFEST, SPLITS

_STAGING = ".mi-fast-build"
# What a build has in its folder before it writes its first manifest.
_WORKING_FILES = (_STAGING, LOCK_FILE, f".{MANIFEST}.partial")


class OutputFolder:
    """Jobs write under `staging`, and `commit` moves their files into `path`."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path = path
        self.staging = path / _STAGING
        self._settings = settings
        self._earlier = read_manifest(path) or Manifest(settings=settings)

    def kept_beside(self, rebuilt: Iterable[str]) -> list[str]:
        """The tasks of the earlier build that stay if these are built again."""
        earlier = {name for name, result in self._earlier.tasks.items() if result.rows}
        return sorted(earlier.difference(rebuilt))

    def check_compatible(self, rebuilt: Iterable[str], photo_index: str | None) -> None:
        """Refuses to put tasks beside earlier ones that were sampled or split by other rules."""
        kept = self.kept_beside(rebuilt)
        then = asdict(self._earlier.settings)
        now = asdict(self._settings)
        changes = [f"{key}={then[key]}, not {now[key]}" for key in then if then[key] != now[key]]
        index_differs = photo_index is not None and photo_index != self._earlier.photo_index
        if index_differs and any(is_training_task(name) for name in kept):
            changes.append("other held-out photos or another Visual Genome catalog in the raw folder")
        if kept and changes:
            raise UserError(
                f"{self.path}: {len(kept)} tasks there, such as {kept[0]}, were built with {'; '.join(changes)}. "
                "Build them again too, or choose another folder"
            )

    def commit(self, report: BuildReport, photo_index: str | None, guard: Guard) -> None:
        """Moves the staged files into place. Each appears whole; the manifest lists a task once all its files have."""
        self._check_nothing_is_in_the_way(report)
        self._check_replaceable(report, guard)

        new_splits = {name: set(result.rows) for name, result in report.tasks.items()}
        for name in self._earlier.unfinished:
            new_splits.setdefault(name, set())  # What an interrupted build left of other tasks is removed.
        touched = {name: sorted(self._earlier_splits(name) | splits) for name, splits in new_splits.items()}
        kept = {name: result for name, result in self._earlier.tasks.items() if name not in touched}
        report.kept = self.kept_beside(touched)

        settings = self._settings
        photo_index = photo_index or self._earlier.photo_index
        write_manifest(self.path, Manifest(settings=settings, photo_index=photo_index, tasks=kept, unfinished=touched))
        for name, splits in touched.items():
            for split in splits:
                if split in new_splits[name]:
                    self._move_in(split, name)
                else:
                    self._remove_earlier(split, name)
        tasks = kept | report.tasks
        finished = Manifest(
            settings=settings, photo_index=photo_index, tasks=tasks, missing=report.missing, malformed=report.malformed
        )
        write_manifest(self.path, finished)

    def _earlier_splits(self, name: str) -> set[str]:
        """The splits in which an earlier build, finished or not, may have left a file of this task."""
        finished = self._earlier.tasks.get(name, TaskResult()).rows
        unfinished = self._earlier.unfinished.get(name, [])
        return {*finished, *unfinished}

    def _check_nothing_is_in_the_way(self, report: BuildReport) -> None:
        for name, result in report.tasks.items():
            for split in result.rows:
                path = task_file(self.path, split, name)
                if split not in self._earlier_splits(name) and os.path.lexists(path):
                    raise UserError(f"{path}: is in the way, and no build wrote it; move it or choose another folder")

    def _check_replaceable(self, report: BuildReport, guard: Guard) -> None:
        """An earlier file must be as it was written, and other rows or wording take its place only with `overwrite`."""
        for name, new in report.tasks.items():
            earlier = self._earlier.tasks.get(name, TaskResult())
            for split, checksum in earlier.sha256.items():
                path = task_file(self.path, split, name)
                is_there = guard.holds_result(path, partial(has_checksum, checksum=checksum))
                if is_there and new.sha256.get(split) != checksum:
                    guard.check_may_differ(self.path, f"the rows of {name}")
                if is_there and new.instruction_set != earlier.instruction_set and name in first_instructions():
                    guard.check_may_differ(self.path, f"the instructions of {name}")

    def _move_in(self, split: str, name: str) -> None:
        with atomic(task_file(self.path, split, name)) as moved:
            shutil.move(task_file(self.staging, split, name), moved)

    def _remove_earlier(self, split: str, name: str) -> None:
        # Both names come from the manifest, and an edited one must not lead out of the folder.
        if split not in SPLITS:
            return
        path = task_file(self.path, split, Path(name).name)
        path.unlink(missing_ok=True)
        _remove_if_empty(path.parent)


def is_training_task(name: str) -> bool:
    return name in TASKS and TASKS[name].split == "train"


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _check_is_ours(path: Path) -> None:
    has_other_files = any(child.name not in _WORKING_FILES for child in path.iterdir())
    if has_other_files and read_manifest(path) is None:
        raise UserError(f"{path}: holds files that no build wrote; choose a new or empty folder")


@contextmanager
def open_output(path: Path, settings: Settings) -> Iterator[OutputFolder]:
    """Holds the folder for one build. A build that fails leaves it as it was."""
    is_new = not path.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{path}: cannot be used as a folder: {error.strerror}") from None
    _check_is_ours(path)  # Before the lock, which is a file too.
    try:
        with sole_user(path, when_taken="another build is writing to it", remove_file=True):
            folder = OutputFolder(path, settings)
            remove(folder.staging)
            folder.staging.mkdir()
            try:
                yield folder
            finally:
                remove(folder.staging)
    finally:
        if is_new:
            _remove_if_empty(path)
