"""Finds the work that the first release stored, whose folders' names say nothing about the pictures."""

from collections.abc import Callable
from pathlib import Path

from mi_fast.runtime.files import read_json_object, write_json

_FILE = "adopted.json"
_COMMITS_FILE = "commits.json"


class Adoptions:
    """An old folder stands for the first job that fits it, and for no other, so later changes are noticed."""

    def __init__(self, runs: Path) -> None:
        self._runs = runs
        # Each leads from a folder under today's naming to the old one that stands for it.
        self._recorded: dict[str, str] = read_json_object(runs / _FILE)
        self._new: dict[str, str] = {}
        self._commits: dict[str, str] = read_json_object(runs / _COMMITS_FILE)

    def folder(self, present: Path, old: Path, is_fresh: Callable[[Path], bool] | None = None) -> Path:
        """Where a job's work lies, given its folder under today's naming and under the old one.

        `is_fresh` says whether the work in the old folder still holds.
        """
        key = present.relative_to(self._runs).as_posix()
        old_key = old.relative_to(self._runs).as_posix()
        adopted = self._recorded | self._new
        if key in adopted:
            return self._runs / adopted[key]
        is_free = old.exists() and old_key not in adopted.values()
        if present.exists() or not is_free:
            return present
        if is_fresh is not None and not is_fresh(old):
            return present
        self._new[key] = old_key
        return old

    def hub_model(self, name: str, commit: str) -> object:
        """What tells it from others. Earlier releases knew only its name, which now stands for the first commit met."""
        if self._commits.setdefault(name, commit) == commit:
            return name
        return [name, commit]

    @property
    def new_folders(self) -> list[Path]:
        return [self._runs / name for name in self._new.values()]

    def record(self) -> None:
        if self._new:
            write_json(self._runs / _FILE, self._recorded | self._new)
        if self._commits:
            write_json(self._runs / _COMMITS_FILE, self._commits)
