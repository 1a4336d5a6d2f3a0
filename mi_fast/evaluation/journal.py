"""Results that arrive in any order, from any rank, and survive an interruption."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import numpy as np

from mi_fast.runtime.files import naming, write_lines
from mi_fast.schema.rows import Record

PART_SUFFIX = ".part"


def _row_of(line: bytes) -> int | None:
    """None for a line that was cut off, or lost to a power failure."""
    return int(line.partition(b"\t")[0]) if line.endswith(b"\n") and b"\0" not in line else None


class Journal:
    """Each writer appends to a file of its own. A line is a row's index, a tab, and its records separated by tabs."""

    def __init__(self, folder: Path, rows: int) -> None:
        self.folder, self._rows = folder, rows

    def _index(self) -> tuple[list[Path], np.ndarray]:
        """The files, and each row's file number and offset; -1 for a row that is not done."""
        parts = sorted(self.folder.glob(f"*{PART_SUFFIX}"))
        places = np.full((self._rows, 2), -1)
        for number, part in enumerate(parts):
            offset = 0
            with part.open("rb") as file:
                for line in file:
                    if (row := _row_of(line)) is not None:
                        places[row] = number, offset
                    offset += len(line)
        return parts, places

    def done(self) -> np.ndarray:
        return self._index()[1][:, 0] >= 0

    def forget(self, rows: np.ndarray) -> int:
        """Returns how many of those rows were done."""
        parts, places = self._index()
        forgotten = set(rows[places[rows, 0] >= 0].tolist())
        if forgotten:
            for part in parts:
                with part.open("rb") as file:
                    write_lines(part, (line for line in file if _row_of(line) not in forgotten))
        return len(forgotten)

    @contextmanager
    def writer(self) -> Iterator[Callable[[int, Sequence[Record]], None]]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with naming(self.folder), (self.folder / f"{uuid.uuid4().hex}{PART_SUFFIX}").open("wb") as file:

            def write(row: int, records: Sequence[Record]) -> None:
                file.write(b"\t".join([b"%d" % row, *map(msgspec.json.encode, records)]) + b"\n")
                file.flush()

            yield write

    def lines(self, rows: np.ndarray) -> Iterator[bytes]:
        """Those rows' records, in that order, as JSONL."""
        parts, places = self._index()
        if (places[rows, 0] < 0).any():
            raise OSError(f"{self.folder}: results are missing; all ranks need this folder on a shared file system")
        with ExitStack() as stack:
            files = [stack.enter_context(part.open("rb")) for part in parts]
            for row in rows:
                number, offset = places[row]
                files[number].seek(offset)
                yield files[number].readline().partition(b"\t")[2].replace(b"\t", b"\n")
