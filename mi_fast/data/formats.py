"""Reads records from JSONL (also gzipped), a JSON array, CSV, TSV or Parquet, each with its line."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, cast

import msgspec

from mi_fast.data.picture_fields import EMBEDDED_PICTURE
from mi_fast.data.tables import Table
from mi_fast.runtime.errors import UserError
from mi_fast.schema.rows import Record

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".jsonl.gz", ".json.gz", ".csv.gz", ".tsv.gz")
MAX_LINE_BYTES = 16 << 20
MAX_ARRAY_BYTES = 512 << 20  # An array is parsed in memory; the other formats are streamed.
_HEAD_BYTES = 4096
_PARQUET_BATCH_ROWS = 256
_DELIMITERS = {"csv": ",;\t", "tsv": "\t"}
_NOT_UTF8 = "not UTF-8 text; save the file as UTF-8"
_UNDECODED = re.compile("[\udc80-\udcff]")  # What other encodings leave when they are read as UTF-8.
# JSON's escapes: a whole surrogate pair, half of one, or any other.
_ESCAPE = re.compile(rb"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(?P<half>\\u[dD][89a-fA-F]..)|\\.")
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


def _open(path: Path) -> IO[bytes]:
    if not path.is_file():
        raise UserError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    if path.suffix.lower() == ".gz":
        return cast(IO[bytes], gzip.open(path))
    return path.open("rb")


def _named_format(path: Path) -> str:
    return (suffix_of(path) or "").removesuffix(".gz").removeprefix(".")


def is_table(path: Path) -> bool:
    return _named_format(path) in _DELIMITERS


def _format(path: Path) -> str:
    """By the name of a table or of Parquet, else by content. Refuses a file whose every line would be a fault."""
    named = _named_format(path)
    if named in (*_DELIMITERS, "parquet"):
        return named
    with _open(path) as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UserError(f"{path}:1: {_NOT_UTF8}")
    if head.startswith(b"["):
        return "array"
    first_line, *further = head.splitlines() or [b""]
    is_left_open = first_line.startswith(b"{") and first_line.rstrip().endswith((b"{", b"[", b","))
    if is_left_open and further and not further[0].startswith(b"{"):
        raise UserError(
            f"{path}:1: not valid JSON lines: one object is spread over many, as in a COCO file, and is not rows; "
            "each line holds one whole object, or the file one array of them"
        )
    return "jsonl"


def is_seekable_jsonl(path: Path) -> bool:
    return path.suffix.lower() != ".gz" and _format(path) == "jsonl"


def _line_too_long(path: Path, number: int) -> UserError:
    is_a_document = number == 1 and _named_format(path) == "json"
    hint = "; one large object, such as a COCO file, is not rows" if is_a_document else ""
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


def _half_character(text: bytes) -> re.Match[bytes] | None:
    """The escape of half an emoji, as is left when a program cuts text to a length."""
    return next((found for found in _ESCAPE.finditer(text) if found["half"]), None)


def _broken_unicode(half: re.Match[bytes]) -> str:
    return f"broken Unicode: {half[0].decode(errors='replace')} is half of a character; remove it or add its other half"


def _why_not_text(line: str) -> str | None:
    if _UNDECODED.search(line):
        return _NOT_UTF8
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


def _bad_array(path: Path, data: bytes, error: msgspec.DecodeError) -> UserError:
    if half := _half_character(data):
        offset = half.start()
        cause = _broken_unicode(half)
    else:
        named_byte = re.search(r"byte (\d+)", str(error))
        offset = int(named_byte[1]) if named_byte else len(data)
        cause = f"not a valid JSON array: {error}"
    number = data.count(b"\n", 0, offset) + 1
    return UserError(f"{path}:{number}: {cause}")


def _array(path: Path) -> Iterator[tuple[int, bytes]]:
    """The JSON of each item, with the number of the line that it starts on."""
    with _open(path) as file:
        data = file.read(MAX_ARRAY_BYTES + 1)
    if len(data) > MAX_ARRAY_BYTES:
        raise UserError(f"{path}: a JSON array is limited to {MAX_ARRAY_BYTES >> 20} MB; write one row a line instead")
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        items = msgspec.json.decode(data, type=list[msgspec.Raw])
    except RecursionError:
        raise UserError(f"{path}: the rows are nested too deeply") from None
    except msgspec.DecodeError as error:
        raise _bad_array(path, data, error) from None
    number = 1
    offset = 0
    for item in map(bytes, items):
        start = data.index(item, offset)
        number += data.count(b"\n", offset, start)
        yield number, item
        number += item.count(b"\n")
        offset = start + len(item)


def _parquet(path: Path) -> Iterator[tuple[int, Record]]:
    import pyarrow
    import pyarrow.parquet

    with _open(path) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file)
            # Before any row is read: such a file can be far larger than the disk that its rows are copied to.
            for column in table.schema:
                is_binary = column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE"
                if is_binary and column.path.partition(".")[0] == "image":
                    raise UserError(f"{path}: the column 'image' {EMBEDDED_PICTURE}")
            batches = table.iter_batches(_PARQUET_BATCH_ROWS)
            rows = chain.from_iterable(batch.to_pylist() for batch in batches)
            yield from enumerate(rows, start=1)
        except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
            raise UserError(f"{path}: not a readable Parquet file: {error}") from None


def _items(path: Path) -> Iterator[tuple[int, bytes | Record | UserError]]:
    """For each row, its number and one of: JSON to parse, its record, or its fault."""
    kind = _format(path)
    if kind in _DELIMITERS:
        csv.field_size_limit(MAX_LINE_BYTES)
        return Table(path, lambda: _text_lines(path), _DELIMITERS[kind]).records()
    if kind == "parquet":
        return _parquet(path)
    if kind == "array":
        return _array(path)
    return ((number, line) for number, _, line in lines(path))


def records(path: Path, report: Report = fail) -> Iterator[tuple[int, Record]]:
    """A row's fault goes to `report`; one that hides the rest of the file is raised. Parquet counts rows, not lines."""
    try:
        for number, item in _items(path):
            try:
                if isinstance(item, UserError):
                    raise item
                record = parse_line(item) if isinstance(item, bytes) else item
            except UserError as error:
                report(UserError(f"{path}:{number}: {error}"))
            else:
                yield number, record
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path}: not a whole gzip file: {error}") from None
