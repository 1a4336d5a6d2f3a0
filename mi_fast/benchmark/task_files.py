"""A task's files: one for each split, with a record on each line."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedRandom
from pathlib import Path

import msgspec

from mi_fast.benchmark.results import TaskResult
from mi_fast.schema.rows import Record

_ENCODER = msgspec.json.Encoder()


def task_file(folder: Path, split: str, name: str) -> Path:
    return folder / split / f"{name}.jsonl"


@contextmanager
def record_writer(staging: Path, name: str, result: TaskResult) -> Iterator[Callable[[str, Record], None]]:
    """Yields `write(split, record)`, and puts counts and checksums in `result`. A split with no row gets no file."""
    files: dict[str, BufferedRandom] = {}
    with ExitStack() as open_files:

        def write(split: str, record: Record) -> None:
            if split not in files:
                path = task_file(staging, split, name)
                path.parent.mkdir(exist_ok=True)
                files[split] = open_files.enter_context(path.open("w+b"))
            files[split].write(_ENCODER.encode(record) + b"\n")
            result.rows[split] = result.rows.get(split, 0) + 1

        yield write
        for split, file in files.items():
            file.seek(0)
            result.sha256[split] = hashlib.file_digest(file, "sha256").hexdigest()
