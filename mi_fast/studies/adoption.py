"""Finds the work that the first release stored, whose folders' names say nothing about the pictures."""

from collections.abc import Callable
from pathlib import Path

from mi_fast.runtime.files import read_json_object, write_json

_FILE = "adopted.json"


class Adoptions:
    """An old folder stands for the first job that fits it, and for no other, so later changes are noticed."""

    def __init__(self, runs: Path) -> None:
        self._runs = runs
        self._recorded: dict[str, str] = read_json_object(runs / _FILE)
        self._new: dict[str, str] = {}

    def folder(self, present: Path, old: Path, is_fresh: Callable[[Path], bool] | None = None) -> Path:
        """Where a job's work lies, given its folder under today's naming and under the old one."""
        key, old_key = (path.relative_to(self._runs).as_posix() for path in (present, old))
        known = self._recorded | self._new
        if key in known:
            return self._runs / known[key]
        if present.exists() or not old.exists() or old_key in known.values() or (is_fresh and not is_fresh(old)):
            return present
        self._new[key] = old_key
        return old

    @property
    def new_folders(self) -> list[Path]:
        return [self._runs / name for name in self._new.values()]

    def record(self) -> None:
        if self._new:
            write_json(self._runs / _FILE, self._recorded | self._new)
