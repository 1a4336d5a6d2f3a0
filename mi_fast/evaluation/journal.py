"""Results that arrive in any order, from any rank, and survive an interruption."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from mi_fast.runtime.files import naming, write_lines

PART_SUFFIX = ".part"
_NOT_DONE = -1


class _Index(NamedTuple):
    """Where each row's line is."""

    parts: list[Path]
    part_of_row: np.ndarray
    offset_of_row: np.ndarray

    @property
    def is_done(self) -> np.ndarray:
        return self.part_of_row != _NOT_DONE


def _row_of(line: bytes) -> int | None:
    """None for a line that was cut off, or lost to a power failure."""
    if not line.endswith(b"\n") or b"\0" in line:
        return None
    row, _, _ = line.partition(b"\t")
    return int(row)


class Journal:
    """Each writer appends to a file of its own. A line is a row's index, a tab, and its records separated by tabs."""

    def __init__(self, folder: Path, rows: int) -> None:
        self.folder = folder
        self._rows = rows

    def _index(self) -> _Index:
        parts = sorted(self.folder.glob(f"*{PART_SUFFIX}"))
        part_of_row = np.full(self._rows, _NOT_DONE)
        offset_of_row = np.zeros(self._rows, np.int64)
        for number, part in enumerate(parts):
            offset = 0
            with part.open("rb") as file:
                for line in file:
                    if (row := _row_of(line)) is not None:
                        part_of_row[row] = number
                        offset_of_row[row] = offset
                    offset += len(line)
        return _Index(parts, part_of_row, offset_of_row)

    def done(self) -> np.ndarray:
        """For each row, whether it is."""
        return self._index().is_done

    def count_done(self) -> int:
        """Also of a journal of other data, which may have more rows."""
        rows: set[int | None] = set()
        for part in self.folder.glob(f"*{PART_SUFFIX}"):
            with part.open("rb") as file:
                rows.update(map(_row_of, file))
        return len(rows - {None})

    def forget(self, rows: np.ndarray) -> int:
        """Returns how many of those rows were done."""
        index = self._index()
        forgotten = set(rows[index.is_done[rows]].tolist())
        if forgotten:
            for part in index.parts:
                with part.open("rb") as file:
                    write_lines(part, (line for line in file if _row_of(line) not in forgotten))
        return len(forgotten)

    @contextmanager
    def writer(self) -> Iterator[Callable[[int, Sequence[Mapping[str, object]]], None]]:
        self.folder.mkdir(parents=True, exist_ok=True)
        part = self.folder / f"{uuid.uuid4().hex}{PART_SUFFIX}"
        with naming(self.folder), part.open("wb") as file:

            def write(row: int, records: Sequence[Mapping[str, object]]) -> None:
                encoded = [msgspec.json.encode(record) for record in records]
                file.write(b"\t".join([b"%d" % row, *encoded]) + b"\n")
                file.flush()

            yield write

    def lines(self, rows: np.ndarray) -> Iterator[bytes]:
        """Those rows' records, in that order, as JSONL."""
        index = self._index()
        if not index.is_done[rows].all():
            raise OSError(f"{self.folder}: results are missing; all ranks need this folder on a shared file system")
        with ExitStack() as stack:
            files = [stack.enter_context(part.open("rb")) for part in index.parts]
            for row in rows:
                file = files[index.part_of_row[row]]
                file.seek(index.offset_of_row[row])
                _, _, records = file.readline().partition(b"\t")
                yield records.replace(b"\t", b"\n")
