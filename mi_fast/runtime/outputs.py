"""The one rule for what a command may replace.

Never an input. Never a file that mi_fast did not write. A finished result that differs only with `--overwrite`.
"""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import write_bytes

# Tells by its content whether mi_fast wrote a file, which also holds for a copy and for an earlier release's files.
Recogniser = Callable[[Path], bool]


class Differs(UserError):
    """A finished result is in the way, and `--overwrite` would replace it."""


def _identity(path: str | Path) -> tuple[int, int] | None:
    """The same for every spelling of a path, and for every link to the file."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def not_ours(path: Path) -> UserError:
    return UserError(
        f"{path}: is in the way, and mi_fast did not write it as it is now; move it, or choose another output"
    )


class Guard:
    """Applies the rule for one command.

    `inputs` are the files and folders that it reads. They are looked at only if something is in the way, so they may
    be a generator over a million pictures.
    """

    def __init__(self, inputs: Iterable[str | Path | None] = (), *, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._inputs = inputs

    @cached_property
    def _input_identities(self) -> set[tuple[int, int]]:
        return {identity for path in self._inputs if path and (identity := _identity(path))}

    def check_not_input(self, path: Path) -> None:
        identity = _identity(path)
        if identity and identity in self._input_identities:
            raise UserError(f"{path}: is an input of this command; choose another output")

    def holds_result(self, path: Path, is_ours: Recogniser) -> bool:
        """Whether an earlier result is at `path`. Refuses whatever else writing there would destroy."""
        if path.is_dir():
            raise UserError(f"{path}: is a folder, and a file is to be written there; choose another output")
        if not path.is_file():
            return False
        self.check_not_input(path)
        if not os.access(path, os.W_OK):
            raise UserError(f"{path}: is write-protected; choose another output")
        if path.stat().st_size == 0:  # As `mktemp` leaves it.
            return False
        if not is_ours(path):
            raise not_ours(path)
        return True

    def check_may_differ(self, path: Path, difference: str = "") -> None:
        """For when the finished result at `path` is known to differ from the new one."""
        if not self.overwrite:
            detail = f" in {difference}" if difference else ""
            raise Differs(
                f"{path}: holds a finished result that differs{detail}; "
                "choose another output, or add --overwrite to replace it"
            )

    def needs_writing(self, path: Path, content: bytes, is_ours: Recogniser) -> bool:
        """False if the file holds `content` already. Refuses if it may not be replaced."""
        self.check_not_input(path)
        if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
            return False
        if self.holds_result(path, is_ours):
            self.check_may_differ(path)
        return True

    def write(self, path: Path, content: bytes, is_ours: Recogniser) -> None:
        if self.needs_writing(path, content, is_ours):
            write_bytes(path, content)


def foreign_entry(folder: Path, is_ours: Recogniser) -> Path | None:
    """The first file under `folder` that mi_fast did not write, and that removing the folder would destroy."""
    for parent, subfolders, names in os.walk(folder):
        subfolders.sort()
        for name in sorted(names):
            path = Path(parent, name)
            if not is_ours(path):
                return path
        for name in subfolders:
            if Path(parent, name).is_symlink():
                return Path(parent, name)
    return None


def check_all_ours(folder: Path, is_ours: Recogniser) -> None:
    """For a folder that is about to be replaced whole."""
    if folder.is_file():
        raise not_ours(folder)
    if foreign := foreign_entry(folder, is_ours):
        raise not_ours(foreign)
