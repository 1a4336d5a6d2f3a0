"""Raw files to typed values. Fields that no type asks for are skipped.

Dirty records are left out and counted in `dirty`. A malformed file is an error that names it.
"""

import codecs
import csv
import io
import json
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
from msgspec import Raw

from mi_fast.benchmark.dirt import JSON_FAULTS, DirtyRecords, as_strict_json, without_dirty_records
from mi_fast.runtime.errors import UserError, brief

T = TypeVar("T")

_MAX_CSV_FIELD = 1 << 30


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from None
    except JSON_FAULTS as error:
        raise UserError(f"{path}: {error}") from None


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank."""
    with _reading(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _salvaged(content: Raw, shape: type[T], place: str, dirty: DirtyRecords) -> T:
    """The slow way, for JSON that did not decode. `place` ends in the JSON path of `content`."""
    try:
        msgspec.json.decode(content, type=Raw)
    except JSON_FAULTS as error:
        try:
            content = Raw(as_strict_json(bytes(content)))
        except (json.JSONDecodeError, RecursionError):
            raise UserError(f"{place.removesuffix(': $')}: {error}") from None
    faults: list[str] = []
    sound = without_dirty_records(content, shape, place, faults)
    for fault in faults:
        dirty.add(fault)
    return msgspec.json.decode(sound, type=shape)


def read_document(path: Path, shape: type[T], dirty: DirtyRecords) -> T:
    with _reading(path):
        content = path.read_bytes()
    start = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
    without_mark = Raw(memoryview(content)[start:])  # A view, since a copy could take another gigabyte.
    try:
        return msgspec.json.decode(without_mark, type=shape)
    except JSON_FAULTS:
        return _salvaged(without_mark, shape, f"{path}: $", dirty)


def decode_each(items: Sequence[Raw], shape: type[T], place: str, dirty: DirtyRecords) -> Iterator[tuple[int, T]]:
    """The sound items of the JSON array at `place`, with their positions."""
    decoder = msgspec.json.Decoder(shape)
    for position, item in enumerate(items):
        try:
            yield position, decoder.decode(item)
        except JSON_FAULTS:
            with dirty.skipping():
                yield position, _salvaged(item, shape, f"{place}[{position}]", dirty)


def read_items(path: Path, shape: type[T], dirty: DirtyRecords) -> Iterator[T]:
    """The items of a JSON array, decoded one at a time so that they need not all be in memory."""
    items = read_document(path, list[Raw], dirty)
    return (item for _, item in decode_each(items, shape, f"{path}: $", dirty))


def read_jsonl(path: Path, shape: type[T], dirty: DirtyRecords) -> Iterator[tuple[int, T]]:
    """Each value with its line number."""
    decoder = msgspec.json.Decoder(shape)
    with _reading(path), path.open("rb") as lines:
        if not lines.peek(1):  # As a download that failed leaves it.
            raise UserError(f"{path}: is empty")
        for number, line in enumerate(lines, start=1):
            content = line.removeprefix(codecs.BOM_UTF8).strip()
            if not content:
                continue
            try:
                yield number, decoder.decode(content)
            except JSON_FAULTS:
                with dirty.skipping():
                    yield number, _salvaged(Raw(content), shape, f"{path}:{number}: $", dirty)


def _converted(value: object, shape: type[T], place: str) -> T:
    try:
        record = msgspec.convert(value, shape)
        msgspec.json.encode(record)  # Refuses text that was not UTF-8.
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UserError(f"{place}: {error}") from None
    return record


def read_table(path: Path, shape: type[T], dirty: DirtyRecords, delimiter: str = ",") -> Iterator[tuple[int, T]]:
    """The records of a CSV file with a header, each with its position among them."""
    csv.field_size_limit(_MAX_CSV_FIELD)
    with _reading(path):
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    table = csv.DictReader(io.StringIO(text), delimiter=delimiter, strict=True)
    try:
        if not table.fieldnames:
            raise UserError(f"{path}: has no header line")
        for position, cells in enumerate(table):
            place = f"{path}:{table.reader.line_num}"
            with dirty.skipping():
                if None in cells:  # The key under which DictReader puts surplus cells.
                    raise UserError(f"{place}: more cells than the header has columns")
                yield position, _converted(cells, shape, place)
    except csv.Error as error:  # After a stray quote, nobody knows where the next record starts.
        raise UserError(f"{path}:{table.reader.line_num}: {error}") from None


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is loaded")


def read_pickle(path: Path, shape: type[T], dirty: DirtyRecords) -> Iterator[T]:
    """The items of a pickled list. One that names any class or function is refused, as loading it could run code."""
    with _reading(path):
        content = io.BytesIO(path.read_bytes())
    try:
        items = _PlainUnpickler(content, encoding="utf-8", errors="replace").load()
    except Exception as error:  # A damaged pickle can raise nearly any exception.
        raise UserError(f"{path}: not a usable pickle: {error}") from None
    if not isinstance(items, list):
        raise UserError(f"{path}: holds {brief(items)}, not a list")
    for position, item in enumerate(items):
        with dirty.skipping():
            yield _converted(item, shape, f"{path}: record {position + 1}")


def look_up(table: Mapping[Any, T | None] | Sequence[T | None], key: Any, *, what: str, place: object) -> T:
    """Follows a reference within a dataset. One that leads nowhere is a fault of the record at `place`."""
    keys = range(len(table)) if isinstance(table, list) else table
    found = table[key] if key in keys else None
    if found is None:
        raise UserError(f"{place}: refers to {what} {brief(key)}, which does not exist")
    return found
