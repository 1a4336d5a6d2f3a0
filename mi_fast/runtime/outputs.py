"""The one rule for what a command may replace.

Never an input. Never a file that mi_fast did not write. A finished result that differs only with `--overwrite`.
"""

import os
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import msgspec

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import is_standard_output, write_bytes

# Tells by its content whether mi_fast wrote a file, which also holds for a copy and for an earlier release's files.
Recogniser = Callable[[Path], bool]

_LITTER = (".DS_Store", "Thumbs.db")  # File managers leave these wherever they look.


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

    def needs_writing(self, path: Path, content: bytes, is_ours: Recogniser, called: Path | None = None) -> bool:
        """False if the file holds `content` already. `called` is the result that the file is a part of."""
        self.check_not_input(path)
        if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
            return False
        if self.holds_result(path, is_ours):
            self.check_may_differ(called or path)
        return True

    def write(self, path: Path, content: bytes, is_ours: Recogniser) -> None:
        if self.needs_writing(path, content, is_ours):
            write_bytes(path, content)


def has_lines_of(path: Path, required: Set[str], optional: Set[str] = frozenset()) -> bool:
    """Whether each line is a JSON object with just those keys. One that somebody has added to is not ours any more."""
    decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    allowed = required | optional
    with path.open("rb") as file:
        if file.peek(1)[:1] != b"{":  # A large file of another kind may be one line.
            return False
        try:
            return all(required <= decode(line).keys() <= allowed for line in file)
        except (ValueError, RecursionError):
            return False


class ResultLines:
    """Guards a JSONL file that is about to get `count` lines with those keys. Without a path there is nothing to guard.

    It refuses at the first line that differs from a finished file's, so that little work is wasted.
    """

    def __init__(
        self, path: Path | None, count: int, guard: Guard, keys: Set[str], optional_keys: Set[str] = frozenset()
    ) -> None:
        self._path = path
        self._guard = guard
        self._earlier: list[int] = []  # The hash of each line of the finished file.
        if path is None or is_standard_output(path):
            return
        is_ours = partial(has_lines_of, required=keys, optional=optional_keys)
        if guard.holds_result(path, is_ours) and not guard.overwrite:
            with path.open("rb") as file:
                self._earlier = [hash(line.rstrip()) for line in file]
            if len(self._earlier) != count:
                guard.check_may_differ(path, f"its number of lines ({len(self._earlier):,} then, {count:,} now)")
        path.parent.mkdir(parents=True, exist_ok=True)  # A fault here must not wait until the work is done.

    def check(self, index: int, line: bytes) -> None:
        if self._path and self._earlier and self._earlier[index] != hash(line):
            self._guard.check_may_differ(self._path, f"line {index + 1}")


def foreign_entry(folder: Path, is_ours: Recogniser) -> Path | None:
    """The first file under `folder` that mi_fast did not write, and that removing the folder would destroy."""
    for parent, subfolders, names in os.walk(folder):
        subfolders.sort()
        for name in sorted(names):
            path = Path(parent, name)
            if name not in _LITTER and not is_ours(path):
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


def remove_ours(folder: Path, is_ours: Recogniser) -> None:
    """Other files stay, with the folders that hold them."""
    for parent, _, names in os.walk(folder, topdown=False):
        for name in names:
            if name in _LITTER or is_ours(Path(parent, name)):
                Path(parent, name).unlink()
        with suppress(OSError):
            Path(parent).rmdir()
