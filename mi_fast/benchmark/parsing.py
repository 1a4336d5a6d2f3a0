"""Raw files to typed values. A malformed file is an error that names it; fields that no type asks for are skipped."""

import codecs
import csv
import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from mi_fast.runtime.errors import UserError, brief

T = TypeVar("T")

_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_MAX_CSV_FIELD = 1 << 30


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from None
    except _FAULTS as error:
        raise UserError(f"{path}: {error}") from None


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank."""
    with _reading(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    return [line.strip() for line in lines if line.strip()]


def read_document(path: Path, shape: type[T]) -> T:
    with _reading(path):
        content = path.read_bytes()
        start = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
        without_mark = memoryview(content)[start:]  # A view, since a copy could take another gigabyte.
        return msgspec.json.decode(without_mark, type=shape)


def read_items(path: Path, shape: type[T]) -> Iterator[T]:
    """The items of a JSON array, decoded one at a time so that they need not all be in memory."""
    decoder = msgspec.json.Decoder(shape)
    for number, item in enumerate(read_document(path, list[msgspec.Raw]), start=1):
        try:
            yield decoder.decode(item)
        except _FAULTS as error:
            raise UserError(f"{path}: record {number}: {error}") from None


def read_jsonl(path: Path, shape: type[T]) -> Iterator[tuple[int, T]]:
    """Each value with its line number."""
    decoder = msgspec.json.Decoder(shape)
    with _reading(path), path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            content = line.removeprefix(codecs.BOM_UTF8).strip()
            if not content:
                continue
            try:
                yield number, decoder.decode(content)
            except _FAULTS as error:
                raise UserError(f"{path}:{number}: {error}") from None


def read_table(path: Path, shape: type[T], delimiter: str = ",") -> Iterator[T]:
    """The lines of a CSV file with a header."""
    csv.field_size_limit(_MAX_CSV_FIELD)
    with _reading(path):
        text = path.read_text(encoding="utf-8-sig")
    table = csv.DictReader(io.StringIO(text), delimiter=delimiter, strict=True)
    try:
        if not table.fieldnames:
            raise UserError(f"{path}: has no header line")
        for cells in table:
            if None in cells:  # The key under which DictReader puts surplus cells.
                raise csv.Error("more cells than the header has columns")
            yield msgspec.convert(cells, shape)
    except (csv.Error, msgspec.ValidationError) as error:
        raise UserError(f"{path}:{table.reader.line_num}: {error}") from None


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is loaded")


def read_pickle(path: Path, shape: type[T]) -> T:
    """A pickle of plain data. One that names any class or function is refused, as loading it could run code."""
    with _reading(path):
        content = io.BytesIO(path.read_bytes())
        try:
            value = _PlainUnpickler(content, encoding="utf-8", errors="replace").load()
        except Exception as error:  # A damaged pickle can raise nearly any exception.
            raise UserError(f"{path}: not a usable pickle: {error}") from None
        return msgspec.convert(value, shape)


def look_up(table: Mapping[Any, T] | Sequence[T], key: Any, *, what: str, place: object) -> T:
    """Follows a reference within a dataset. One that leads nowhere is a fault of the file at `place`."""
    keys = range(len(table)) if isinstance(table, list) else table
    if key not in keys:
        raise UserError(f"{place}: refers to {what} {brief(key)}, which does not exist")
    return table[key]
