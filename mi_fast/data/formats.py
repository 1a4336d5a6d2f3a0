"""Reads records from JSONL (also gzipped), a JSON array, CSV, TSV or Parquet, each with its line."""

import codecs
import csv
import gzip
import io
import mmap
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import msgspec

from mi_fast.data.columns import Columns
from mi_fast.data.parquet import parquet_records
from mi_fast.data.tables import Table
from mi_fast.data.wrong_places import check_document, check_start
from mi_fast.runtime.errors import UserError
from mi_fast.schema.rows import Record

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".jsonl.gz", ".json.gz", ".csv.gz", ".tsv.gz")
MAX_LINE_BYTES = 16 << 20
MAX_ARRAY_BYTES = 4 << 30  # An array is split in memory; the other formats are streamed.
MAX_GZIP_ARRAY_BYTES = 512 << 20  # Unlike a plain file, it cannot be left to the page cache.
_HEAD_BYTES = 1 << 16
_BUFFER_BYTES = 1 << 18  # A line may hold a picture.
_DELIMITERS = {"csv": ",;\t", "tsv": "\t"}
NOT_UTF8 = "not UTF-8 text; save the file as UTF-8"
_UNDECODED = re.compile("[\udc80-\udcff]")  # What other encodings leave when they are read as UTF-8.
# JSON's escapes: a whole surrogate pair, half of one, or any other.
_ESCAPE = re.compile(rb"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(?P<half>\\u[dD][89a-fA-F]..)|\\.")
_BEFORE_ITEM = re.compile(rb"\s*[\[,]\s*")
_decoder = msgspec.json.Decoder()

Report = Callable[[UserError], None]


def fail(error: UserError) -> None:
    raise error


def suffix_of(path: Path) -> str | None:
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def stem_of(path: Path) -> str:
    """The file's name without its suffix, such as .jsonl.gz."""
    suffix = suffix_of(path) or path.suffix
    return path.name[: len(path.name) - len(suffix)]


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def reading_gzip(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path}: not a whole gzip file: {error}") from None


def _open(path: Path) -> IO[bytes]:
    if not path.is_file():
        raise UserError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    if is_gzip(path):
        return cast(IO[bytes], gzip.open(path))
    return path.open("rb", buffering=_BUFFER_BYTES)


def _named_format(path: Path) -> str:
    return (suffix_of(path) or "").removesuffix(".gz").removeprefix(".")


def is_table(path: Path) -> bool:
    return _named_format(path) in _DELIMITERS


def _head(path: Path) -> bytes:
    with reading_gzip(path), _open(path) as file:
        return file.read(_HEAD_BYTES)


def format_of(path: Path) -> str:
    """By the name of a table or of Parquet, else by content. Refuses a file whose every line would be a fault."""
    head = _head(path)
    check_start(path, head)
    named = _named_format(path)
    if named in (*_DELIMITERS, "parquet"):
        return named
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UserError(f"{path}:1: {NOT_UTF8}")
    if head.startswith(b"["):
        return "array"
    first_line, *further = head.splitlines() or [b""]
    is_left_open = first_line.startswith(b"{") and first_line.rstrip().endswith((b"{", b"[", b","))
    if is_left_open and further and not further[0].startswith(b"{"):
        check_document(path, head)
        raise UserError(
            f"{path}:1: not valid JSON lines: one object is spread over many, and is not rows; "
            "each line holds one whole object, or the file one array of them"
        )
    return "jsonl"


def is_seekable_jsonl(path: Path) -> bool:
    return not is_gzip(path) and format_of(path) == "jsonl"


def _line_too_long(path: Path, number: int) -> UserError:
    is_a_document = number == 1 and _named_format(path) == "json"
    if is_a_document:
        check_document(path, _head(path))
    hint = "; one large object is not rows" if is_a_document else ""
    return UserError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE_BYTES >> 20} MB{hint}")


def lines(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Number, byte offset and content of each line that is not blank."""
    with _open(path) as file:
        number = 0
        offset = 0
        while line := file.readline(MAX_LINE_BYTES + 1):
            number += 1
            if len(line) > MAX_LINE_BYTES:
                raise _line_too_long(path, number)
            offset += len(line)  # Now that of the line's end.
            line = line.removeprefix(codecs.BOM_UTF8)  # On any line, since files get concatenated.
            if line and not line.isspace():
                yield number, offset - len(line), line


def _half_character(text: bytes | memoryview) -> re.Match[bytes] | None:
    """The escape of half an emoji, as is left when a program cuts text to a length."""
    return next((found for found in _ESCAPE.finditer(text) if found["half"]), None)


def _broken_unicode(half: re.Match[bytes]) -> str:
    return f"broken Unicode: {half[0].decode(errors='replace')} is half of a character; remove it or add its other half"


def _why_not_text(line: str) -> str | None:
    if not line.isascii() and _UNDECODED.search(line):
        return NOT_UTF8
    if "\0" in line:
        return "holds a NUL character; remove it or, if the file is UTF-16, save it as UTF-8"
    return None


def _why_not_json(line: bytes, error: Exception) -> str:
    if cause := _why_not_text(line.decode(errors="surrogateescape")):
        return cause
    if half := _half_character(line):
        return _broken_unicode(half)
    advice = "write null for NaN" if b"NaN" in line else "each line holds one whole object, with double quotes"
    return f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')}); {advice}"


def parse_line(line: bytes) -> Record:
    try:
        record = _decoder.decode(line)
    except RecursionError:
        raise UserError("the row is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(_why_not_json(line, error)) from None
    if not isinstance(record, dict):
        raise UserError(f"a row is a JSON object, not a {type(record).__name__}")
    return record


def _text_lines(path: Path) -> Iterator[str]:
    with io.TextIOWrapper(_open(path), encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        number = 0
        while line := file.readline(MAX_LINE_BYTES + 1):
            number += 1
            if len(line) > MAX_LINE_BYTES:
                raise _line_too_long(path, number)
            if cause := _why_not_text(line):
                raise UserError(f"{path}:{number}: {cause}")
            yield line


def _bad_array(path: Path, data: memoryview, error: msgspec.DecodeError) -> UserError:
    if half := _half_character(data):
        offset = half.start()
        cause = _broken_unicode(half)
    else:
        named_byte = re.search(r"byte (\d+)", str(error))
        offset = int(named_byte[1]) if named_byte else len(data)
        cause = f"not a valid JSON array: {error}"
    number = data[:offset].tobytes().count(b"\n") + 1
    return UserError(f"{path}:{number}: {cause}")


def _whole_array(path: Path) -> memoryview:
    limit = MAX_GZIP_ARRAY_BYTES if is_gzip(path) else MAX_ARRAY_BYTES
    with _open(path) as file:
        data = file.read(limit + 1) if is_gzip(path) else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if len(data) > limit:
        raise UserError(f"{path}: a JSON array is limited to {limit >> 20:,} MB; write one row a line instead")
    return memoryview(data)


def _array(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """As `lines`, for the items of an array."""
    data = _whole_array(path)
    mark_size = len(codecs.BOM_UTF8) if data[: len(codecs.BOM_UTF8)] == codecs.BOM_UTF8 else 0
    try:
        items = msgspec.json.decode(data[mark_size:], type=list[msgspec.Raw])
    except RecursionError:
        raise UserError(f"{path}: the rows are nested too deeply") from None
    except msgspec.DecodeError as error:
        raise _bad_array(path, data[mark_size:], error) from None
    number = 1
    offset = mark_size
    for item in map(bytes, items):
        gap = _BEFORE_ITEM.match(data, offset)
        assert gap is not None
        number += gap[0].count(b"\n")
        yield number, gap.end(), item
        number += item.count(b"\n")
        offset = gap.end() + len(item)


def json_rows(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """The line, the byte offset and the JSON of each row, whether they are lines or an array."""
    with reading_gzip(path):
        yield from _array(path) if format_of(path) == "array" else lines(path)


def _table(path: Path, columns: Columns) -> Table:
    csv.field_size_limit(MAX_LINE_BYTES)
    return Table(path, lambda: _text_lines(path), _DELIMITERS[_named_format(path)], columns)


def header_of(path: Path) -> list[str]:
    with reading_gzip(path):
        return _table(path, columns={}).column_names()


def _items(path: Path, columns: Columns) -> Iterator[tuple[int, bytes | Record | UserError]]:
    """For each row, its number and one of: JSON to parse, its record, or its fault."""
    kind = format_of(path)
    if kind in _DELIMITERS:
        return _table(path, columns).records()
    if kind == "parquet":
        return parquet_records(path)
    return ((number, text) for number, _, text in json_rows(path))


def records(path: Path, report: Report = fail, table_columns: Columns | None = None) -> Iterator[tuple[int, Record]]:
    """A row's fault goes to `report`; one that hides the rest of the file is raised. Parquet counts rows, not lines.

    A table's columns are renamed before its cells are read, since what a cell means depends on its key.
    """
    with reading_gzip(path):
        for number, item in _items(path, table_columns or {}):
            try:
                if isinstance(item, UserError):
                    raise item
                record = parse_line(item) if isinstance(item, bytes) else item
            except UserError as error:
                report(UserError(f"{path}:{number}: {error}"))
            else:
                yield number, record
