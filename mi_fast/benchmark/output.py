"""The output folder and its manifest. Only files that the manifest lists are ever replaced or removed."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.results import BuildReport, Settings, TaskResult
from mi_fast.benchmark.sampling import task_file
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic, check_format, has_checksum, remove, write_json
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.splits import DATA_FORMAT_VERSION, MANIFEST, SPLITS

_GENERATOR = "mi-fast build"
_STAGING = ".mi-fast-build"


class _Stamp(Struct):
    generator: object = None
    format_version: object = None


class _Manifest(Struct, kw_only=True):
    """`unfinished` names, while files are being moved into place, the tasks whose files may be old or new."""

    format_version: int = DATA_FORMAT_VERSION
    generator: str = _GENERATOR
    settings: Settings
    photo_index: str | None = None
    tasks: dict[str, TaskResult] = {}
    missing: dict[str, list[str]] = {}
    unfinished: dict[str, list[str]] = {}


class OutputFolder:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.staging, self._settings = path, path / _STAGING, settings
        self._earlier = self._read_manifest() or _Manifest(settings=settings)

    def _read_manifest(self) -> _Manifest | None:
        path = self.path / MANIFEST
        if path.is_file() and (stamp := read_document(path, _Stamp)).generator == _GENERATOR:
            check_format(path, stamp.format_version, DATA_FORMAT_VERSION)
            return read_document(path, _Manifest)
        if any(entry.name not in (_STAGING, f".{MANIFEST}.partial") for entry in self.path.iterdir()):
            raise UserError(f"{self.path}: holds files that no build wrote; choose a new or empty folder")
        return None

    def _own_splits(self, name: str) -> set[str]:
        earlier = self._earlier.tasks.get(name, TaskResult())
        return {*earlier.rows, *self._earlier.unfinished.get(name, ())}

    def kept_beside(self, rebuilt: Iterable[str]) -> list[str]:
        return sorted({name for name, result in self._earlier.tasks.items() if result.rows}.difference(rebuilt))

    def check_compatible(self, rebuilt: Iterable[str], photo_index: str | None) -> None:
        """Refuses to put tasks beside earlier ones that were sampled or split by other rules."""
        kept = self.kept_beside(rebuilt)
        now = asdict(self._settings)
        changes = [
            f"{key}={old}, not {now[key]}" for key, old in asdict(self._earlier.settings).items() if old != now[key]
        ]
        if photo_index not in (None, self._earlier.photo_index) and any(map(is_training_task, kept)):
            changes.append("other held-out photos or another Visual Genome catalog in the raw folder")
        if kept and changes:
            raise UserError(
                f"{self.path}: {len(kept)} tasks there, such as {kept[0]}, were built with {'; '.join(changes)}. "
                "Build them again too, or choose another folder"
            )

    def _check_replaceable(self, report: BuildReport, guard: Guard) -> None:
        """Looks at the finished files of the tasks that were built again."""
        for name, new in report.tasks.items():
            earlier = self._earlier.tasks.get(name, TaskResult())
            for split, checksum in earlier.sha256.items():
                path = task_file(self.path, split, name)
                is_there = guard.holds_result(path, partial(has_checksum, checksum=checksum))
                if is_there and new.sha256.get(split) != checksum:
                    guard.check_may_differ(self.path, f"the rows of {name}")

    def commit(self, report: BuildReport, photo_index: str | None, guard: Guard) -> None:
        """Moves the staged files into place. Each appears whole; the manifest lists a task once all its files have."""
        earlier = self._earlier
        replaced = [*report.tasks, *(name for name in earlier.unfinished if name not in report.tasks)]
        new_splits = {name: set(result.rows) for name, result in report.tasks.items()}
        touched = {name: sorted(self._own_splits(name) | new_splits.get(name, set())) for name in replaced}
        for name in new_splits:
            for split in new_splits[name] - self._own_splits(name):
                if os.path.lexists(path := task_file(self.path, split, name)):
                    raise UserError(f"{path}: is in the way, and no build wrote it; move it or choose another folder")
        self._check_replaceable(report, guard)
        kept = {name: result for name, result in earlier.tasks.items() if name not in replaced}
        report.kept = self.kept_beside(replaced)
        manifest = _Manifest(settings=self._settings, photo_index=photo_index or earlier.photo_index, tasks=kept)
        self._write(msgspec.structs.replace(manifest, unfinished=touched))
        for name, splits in touched.items():
            for split in set(SPLITS).intersection(splits):
                path = task_file(self.path, split, Path(name).name)
                if split in new_splits.get(name, ()):
                    with atomic(path) as moved:
                        shutil.move(task_file(self.staging, split, name), moved)
                else:
                    path.unlink(missing_ok=True)
                    with suppress(OSError):
                        path.parent.rmdir()
        self._write(msgspec.structs.replace(manifest, tasks=kept | report.tasks, missing=report.missing))

    def _write(self, manifest: _Manifest) -> None:
        write_json(self.path / MANIFEST, msgspec.to_builtins(manifest, order="deterministic"))


def is_training_task(name: str) -> bool:
    return name in TASKS and TASKS[name].split == "train"


@contextmanager
def open_output(path: Path, settings: Settings) -> Iterator[OutputFolder]:
    """Holds the folder for one build. A build that fails leaves it as it was."""
    is_new = not path.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{path}: cannot be used as a folder: {error.strerror}") from None
    lock = os.open(path, os.O_RDONLY)
    try:
        # Some network file systems lock no folders, which is no reason to refuse them.
        with suppress(OSError):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"{path}: another build is writing to it") from None
        folder = OutputFolder(path, settings)
        remove(folder.staging)
        folder.staging.mkdir()
        try:
            yield folder
        finally:
            remove(folder.staging)
            if is_new and not any(path.iterdir()):
                path.rmdir()
    finally:
        os.close(lock)
