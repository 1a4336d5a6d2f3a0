"""Keeps the records of a large file with pictures inside, so that only the first command has to read all of it.

An entry holds the rows' text and the references, and no picture.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec

from mi_fast.data.file_stamps import SETTLING_NS, cache_folder, file_status
from mi_fast.schema.rows import Record

_LEAST_BYTES_WORTH_REMEMBERING = 16 << 20
_KEPT_SECONDS = 30 * 24 * 3600
_END = b"end\n"  # An entry without it was cut short, as by a power failure.


def _remove_unused(folder: Path) -> None:
    for entry in folder.iterdir():
        with suppress(OSError):
            if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                entry.unlink()


class RecordCache:
    """The entry of the file at `path`, which is absolute, as it is read with `columns`."""

    def __init__(self, path: str, columns: Mapping[str, str]) -> None:
        self._path = path
        self._status = file_status(path)
        name = hashlib.sha256(repr((path, list(columns.items()))).encode()).hexdigest()[:32]
        self._entry = cache_folder() / "rows" / name
        is_settled = self._status.changed_ns < time.time_ns() - SETTLING_NS
        self._is_wanted = is_settled and self._status.size >= _LEAST_BYTES_WORTH_REMEMBERING
        self._draft: IO[bytes] | None = None

    @cached_property
    def _heading(self) -> bytes:
        """Another release may read the same file as other records."""
        from importlib.metadata import version

        return f"{version('mi-fast')} {self._status.stamp}\n".encode()

    def read(self) -> Iterator[tuple[int, Record]] | None:
        """None unless the entry is whole, and of the file as it is now."""
        if not self._is_wanted:
            return None
        try:
            file = self._entry.open("rb")
        except OSError:
            return None
        size = os.fstat(file.fileno()).st_size
        if file.readline() != self._heading or os.pread(file.fileno(), len(_END), size - len(_END)) != _END:
            file.close()
            return None
        with suppress(OSError):
            self._entry.touch()
        return self._records(file)

    @staticmethod
    def _records(file: IO[bytes]) -> Iterator[tuple[int, Record]]:
        decoder = msgspec.json.Decoder(tuple[int, Record])
        with file:
            yield from (decoder.decode(line) for line in file if line != _END)

    def add(self, number: int, record: Record) -> None:
        if not self._is_wanted:
            return
        try:
            if self._draft is None:
                self._entry.parent.mkdir(parents=True, exist_ok=True)
                self._draft = tempfile.NamedTemporaryFile(dir=self._entry.parent, delete=False)  # noqa: SIM115
                self._draft.write(self._heading)
            self._draft.write(msgspec.json.encode((number, record), enc_hook=str) + b"\n")
        except OSError:
            self.give_up()

    def keep(self) -> None:
        """Once every record has been added."""
        if self._draft and file_status(self._path) == self._status:
            with suppress(OSError):
                self._draft.write(_END)
                self._draft.close()
                Path(self._draft.name).replace(self._entry)
                _remove_unused(self._entry.parent)

    def give_up(self) -> None:
        """Removes whatever was not kept."""
        self._is_wanted = False
        if draft := self._draft:
            self._draft = None
            with suppress(OSError):
                Path(draft.name).unlink(missing_ok=True)
                draft.close()
