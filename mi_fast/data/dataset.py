"""Rows that stay on disk: an index of where each lies, and of its task."""

import hashlib
import os
import tempfile
import zlib
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from mi_fast.benchmark import upstream
from mi_fast.data import formats
from mi_fast.data.formats import Record, Report, fail
from mi_fast.data.instructions import Instructions
from mi_fast.data.rows import Row, RowParser, task_of
from mi_fast.data.splits import SPLITS
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, located

_MAX_TASKS = 1 << 16


class _Head(msgspec.Struct, gc=False):
    """What the index needs of a row; skipping the rest is several times faster than parsing it."""

    task: Any = None
    image: Any = None
    task_name: Any = None


_decode_head = msgspec.json.Decoder(_Head).decode


class _File:
    def __init__(self, path: Path, first_row: int) -> None:
        self.path, self.first_row = path, first_row
        self.folder = str(path.parent)
        self.unnamed_task = path.name[: len(path.name) - len(formats.suffix_of(path) or path.suffix)]
        self.is_converted = False  # If so, its rows are in the dataset's spool.
        self.stamp: tuple[int, int] | None = None


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class Dataset:
    """Plain JSONL is read in place. Other formats, and MultiInstruct's own rows, go into a temporary file."""

    def __init__(self, paths: Sequence[Path], parser: RowParser, report: Report = fail) -> None:
        self.parser, self.files = parser, list[_File]()
        self.dropped: Counter[str] = Counter()
        self._report = report
        self._offsets, self._sizes, self._lines = array("q"), array("I"), array("I")
        self._tasks, self._has_image = array("H"), bytearray()
        self._task_numbers: dict[str, int] = {}
        self._spool: IO[bytes] | None = None
        digest = hashlib.sha256()
        for path in paths:
            file = _File(path, len(self))
            self.files.append(file)
            try:
                if not (formats.is_seekable_jsonl(path) and self._index_in_place(file)):
                    self._index_converted(file)
                with path.open("rb") as content:
                    digest.update(hashlib.file_digest(content, "sha256").digest())
            except UserError as error:
                report(error)
        self.fingerprint = digest.hexdigest()[:16]
        self.task_names = list(self._task_numbers)
        self._first_rows = [file.first_row for file in self.files]
        for reason, count in self.dropped.items():
            say(f"Dropped {count:,} of MultiInstruct's rows: {reason}")

    def _add(self, file: _File, number: int, offset: int, size: int, task: Any, image: Any) -> None:
        task_number = self._task_numbers.get(task) if isinstance(task, str) else None
        if task_number is None:
            task_number = self._task_numbers.setdefault(task_of(task, file.unnamed_task), len(self._task_numbers))
            if task_number >= _MAX_TASKS:
                raise UserError(f"more than {_MAX_TASKS:,} different tasks; `task` names a kind of row, not the row")
        self._offsets.append(offset)
        self._sizes.append(size)
        self._lines.append(number)
        self._tasks.append(task_number)
        self._has_image.append(bool(image))

    def _index_in_place(self, file: _File) -> bool:
        """False, with nothing added, if the file turns out to hold MultiInstruct's own rows."""
        file.stamp = _stamp(file.path.stat())
        faults = []
        for number, offset, line in formats.lines(file.path):
            try:
                try:
                    head = _decode_head(line)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    formats.parse_line(line)  # Words the fault.
                    raise
                if head.task_name is not None and upstream.is_upstream_row(formats.parse_line(line)):
                    for column in (self._offsets, self._sizes, self._lines, self._tasks, self._has_image):
                        del column[file.first_row :]
                    return False
                self._add(file, number, offset, len(line), head.task, head.image)
            except UserError as error:
                faults.append(UserError(f"{file.path}:{number}: {error}"))
                if self._report is fail:
                    break
        for fault in faults:
            self._report(fault)
        return True

    def _index_converted(self, file: _File) -> None:
        file.is_converted = True
        self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the dataset)
        for number, record in formats.records(file.path, self._report):
            try:
                with located(f"{file.path}:{number}"):
                    if upstream.is_upstream_row(record):
                        record = upstream.convert(record)
                    line = msgspec.json.encode(record, enc_hook=str)
                    self._add(file, number, self._spool.tell(), len(line), record.get("task"), record.get("image"))
                self._spool.write(line)
            except upstream.Dropped as reason:
                self.dropped[str(reason)] += 1
            except UserError as error:
                self._report(error)
        self._spool.flush()

    def __len__(self) -> int:
        return len(self._offsets)

    def _file(self, index: int) -> _File:
        return self.files[bisect_right(self._first_rows, index) - 1]

    def _read(self, file: _File, index: int) -> bytes:
        span = self._sizes[index], self._offsets[index]
        if file.is_converted and self._spool:
            return os.pread(self._spool.fileno(), *span)
        descriptor = os.open(file.path, os.O_RDONLY)  # Each time, since there can be more files than descriptors.
        try:
            if _stamp(os.fstat(descriptor)) != file.stamp:
                raise UserError("the file changed while it was being read")
            return os.pread(descriptor, *span)
        finally:
            os.close(descriptor)

    def place(self, index: int) -> str:
        return f"{self._file(index).path}:{self._lines[index]}"

    def record(self, index: int) -> Record:
        with located(self.place(index)):
            return formats.parse_line(self._read(self._file(index), index))

    def __getitem__(self, index: int) -> Row:
        file = self._file(index)
        place = f"{file.path}:{self._lines[index]}"
        with located(place):
            return self.parser.parse(formats.parse_line(self._read(file, index)), place, file.folder, file.unnamed_task)

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def size_hint(self, index: int) -> tuple[int, bool]:
        """The row's bytes, and whether it has an image, without reading it."""
        return self._sizes[index], bool(self._has_image[index])

    def rows_by_task(self, rows: np.ndarray | None = None) -> dict[str, np.ndarray]:
        tasks = np.frombuffer(self._tasks, np.uint16)
        rows = np.arange(len(self), dtype=np.int32) if rows is None else rows
        if len(self.task_names) == 1 and len(rows):
            return {self.task_names[0]: rows}
        groups = np.split(rows[np.argsort(tasks[rows], kind="stable")], np.bincount(tasks[rows]).cumsum()[:-1])
        return {name: group for name, group in zip(self.task_names, groups) if len(group)}

    def image_keys(self, rows: np.ndarray) -> np.ndarray:
        """A number that rows on one image share, wherever the data lies; a row without an image has its own."""
        root = os.path.commonpath([file.path.parent.absolute() for file in self.files])
        folders = {
            file: os.path.relpath(file.folder, root) if not self.parser.image_root else "" for file in self.files
        }
        keys = np.empty(len(rows), np.uint32)
        for slot, index in enumerate(rows.tolist()):
            file = self._file(index)
            content = self._read(file, index)
            if self._has_image[index]:
                path = str(_decode_head(content).image).replace("\\", "/")
                content = os.fsencode(os.path.normpath(os.path.join(folders[file], path)))  # noqa: PTH118
            else:
                content = b"%d" % index
            keys[slot] = zlib.crc32(content)
        return keys


def open_dataset(
    data: Path,
    files: Sequence[Path],
    instructions: Path | None = None,
    image_root: Path | None = None,
    saved: Mapping[str, Sequence[str]] | None = None,
    *,
    task_names: bool = False,
    needs_target: bool = True,
    report: Report = fail,
) -> Dataset:
    """`files` are those of `data` to read. `saved` holds the model's own templates."""
    if image_root and not image_root.is_dir():
        raise UserError(f"{image_root}: no such folder, so it cannot be the image root")
    # A file inside a split's folder also sees the instructions beside that folder.
    folders = [path.parent for path in files]
    above = [folder.parent for folder in folders if folder.name in SPLITS]
    wording = Instructions(instructions, [*above, *([data] if data.is_dir() else []), *folders], saved)
    root = str(image_root) if image_root else None
    dataset = Dataset(files, RowParser(wording, root, task_names=task_names, needs_target=needs_target), report)
    if not len(dataset):
        report(UserError(f"{data}: has no rows"))
    wording.check_names(dataset.task_names)
    return dataset
