"""One pass over files of rows, which notes where each row lies.

Plain JSONL is read in place. Any other rows go into the spool, a temporary file, without the pictures that they hold.
"""

import hashlib
import os
import re
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec

from mi_fast.data import formats
from mi_fast.data.columns import Columns
from mi_fast.data.conversations import is_conversation
from mi_fast.data.formats import Report, fail
from mi_fast.data.picture_forms import is_picture_text
from mi_fast.data.row_files import RowFile
from mi_fast.data.row_index import RowIndex
from mi_fast.data.rows import RowParser
from mi_fast.data.wrong_places import WrongPlace, check_first_record
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import naming
from mi_fast.schema.rows import Dropped, Record

_SHARD_NUMBER = re.compile(r"(?<=.)[-_.]\d+-of-\d+(-[0-9a-f]{16})?$")  # train-00000-of-00004
_BARE_SHARD = re.compile(r"0\d{3}\.parquet")  # train/0000.parquet, as the hub converts a dataset.
_LONGEST_USUAL_PATH = 200  # A picture as short as this may as well stay in its line.


def _name_without_shard(path: Path) -> str:
    if _BARE_SHARD.fullmatch(path.name):
        return path.absolute().parent.name
    return _SHARD_NUMBER.sub("", formats.stem_of(path))


class _Head(msgspec.Struct, gc=False):
    """What the index needs of a row; skipping the rest is several times faster than parsing it."""

    task: Any = None
    image: Any = None
    task_name: Any = None  # A sign of a row in the benchmark's original format.
    conversations: Any = None
    messages: Any = None


_head_decoder = msgspec.json.Decoder(_Head)


def head_of(line: bytes) -> _Head:
    try:
        return _head_decoder.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        formats.parse_line(line)  # Raises a clearer error.
        raise


def _check_holds_rows(path: Path) -> None:
    """Goes by the first line of a JSONL file. If that is no record, its fault is reported in its turn."""
    for _, _, line in islice(formats.lines(path), 1):
        try:
            record = formats.parse_line(line)
        except UserError:
            return
        check_first_record(path, record)


@dataclass(eq=False)
class IndexedFile:
    path: Path
    folder: str
    first_row: int  # Its index in the dataset.
    unnamed_task: str  # The task of a row that names none.
    is_converted: bool = False  # If so, its rows are in the spool.
    stamp: tuple[int, int] | None = None  # To notice a change after it was indexed.
    shared: Record = field(default_factory=dict)  # Keys that all its rows have, such as a long list of options.


def stamp_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class Indexer:
    """A row that names no task has its file's name as one. The shards of a file share it, unless `shards_apart`."""

    def __init__(self, parser: RowParser, columns: Columns, report: Report, *, shards_apart: bool) -> None:
        self.files: list[IndexedFile] = []
        self.index = RowIndex()
        self.spool: IO[bytes] | None = None
        self.dropped: Counter[str] = Counter()
        self.digest = hashlib.sha256()  # Of the files' content.
        self._parser = parser
        self._columns = columns
        self._report = report
        self._shards_apart = shards_apart
        self._spool_size = 0

    def add(self, path: Path) -> None:
        unnamed_task = formats.stem_of(path) if self._shards_apart else _name_without_shard(path)
        file = IndexedFile(path, folder=str(path.parent), first_row=len(self.index), unnamed_task=unnamed_task)
        self.files.append(file)
        try:
            self.digest.update(self._index_file(file))
        except WrongPlace:
            raise
        except UserError as error:
            self._report(error)

    def _index_file(self, file: IndexedFile) -> bytes:
        """Returns a digest of its content."""
        if self._columns or not (formats.is_seekable_jsonl(file.path) and self._index_in_place(file)):
            source = RowFile(file.path, self._columns, self._report)
            with naming(tempfile.gettempdir()):  # If that disk is full, the error says which one it is.
                digest = self._index_converted(file, source)
            if source.has_pictures or self._columns:  # The references tell the pictures without a second reading.
                return digest
        with file.path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").digest()

    def _needs_converting(self, head: _Head, line: bytes) -> bool:
        if head.image and (not isinstance(head.image, str) or is_picture_text(head.image)):
            return True
        record = formats.parse_line(line)
        return is_conversation(record) or self._parser.built_ins.is_upstream_row(record)

    def _index_in_place(self, file: IndexedFile) -> bool:
        """False, with nothing added, if the file turns out to hold rows that must be converted."""
        _check_holds_rows(file.path)
        file.stamp = stamp_of(file.path.stat())
        faults = []  # Held back, since a file that is converted after all reports its faults then.
        for number, offset, line in formats.lines(file.path):
            try:
                head = head_of(line)
                image = head.image
                is_short_path = image is None or (type(image) is str and len(image) <= _LONGEST_USUAL_PATH)
                is_usual = is_short_path and not (head.task_name or head.conversations or head.messages)
                if not is_usual and self._needs_converting(head, line):
                    self.index.forget_from(file.first_row)
                    return False
                self.index.add(
                    line_number=number,
                    offset=offset,
                    size=len(line),
                    task=head.task,
                    unnamed_task=file.unnamed_task,
                    image=image,
                )
            except UserError as error:
                faults.append(f"{file.path}:{number}: {error}")
                if self._report is fail:
                    break
        for fault in faults:
            self._report(UserError(fault))
        return True

    def _spool_record(self, spool: IO[bytes], file: IndexedFile, number: int, record: Record) -> bytes:
        line = msgspec.json.encode(record, enc_hook=str)
        self.index.add(
            line_number=number,
            offset=self._spool_size,
            size=len(line),
            task=record.get("task"),
            unnamed_task=file.unnamed_task,
            image=record.get("image"),
        )
        self._spool_size += spool.write(line)
        return line

    def _index_converted(self, file: IndexedFile, source: RowFile) -> bytes:
        """Returns a digest of its records, wherever the file lies."""
        file.is_converted = True
        file.shared = source.shared
        if self.spool is None:
            self.spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the dataset)
        digest = hashlib.sha256(msgspec.json.encode(file.shared))
        own_path = os.fsencode(file.path.absolute())
        try:
            with closing(source.records()) as records:
                for number, record in records:
                    try:
                        for instance in self._parser.instances(record):
                            line = self._spool_record(self.spool, file, number, instance)
                            digest.update(line.replace(own_path, b""))
                    except Dropped as reason:
                        self.dropped[str(reason)] += 1
                    except UserError as error:
                        self._report(UserError(f"{file.path}:{number}: {error}"))
        finally:
            self.spool.flush()  # `check` goes on to read the rows before a fault.
        return digest.digest()
