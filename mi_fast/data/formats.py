"""Reads records from JSONL (also gzipped), a JSON array, CSV, TSV or Parquet, each with its line."""

import ast
import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from mi_fast.runtime.errors import UserError

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".jsonl.gz", ".json.gz", ".csv.gz", ".tsv.gz")
MAX_LINE_BYTES = 16 << 20
MAX_ARRAY_BYTES = 512 << 20  # An array is parsed in memory; the other formats are streamed.
_MAX_LITERAL_CHARS = 1 << 20
_decoder = msgspec.json.Decoder()

Record = dict[str, Any]
Report = Callable[[UserError], None]


def fail(error: UserError) -> None:
    raise error


def suffix_of(path: Path) -> str | None:
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def _open(path: Path) -> IO[bytes]:
    if not path.is_file():
        raise UserError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _format(path: Path) -> str:
    named = (suffix_of(path) or "").removesuffix(".gz")[1:]
    if named in ("csv", "tsv", "parquet"):
        return named
    with _open(path) as file:
        return "array" if file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[") else "jsonl"


def is_seekable_jsonl(path: Path) -> bool:
    return path.suffix.lower() != ".gz" and _format(path) == "jsonl"


def lines(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Number, byte offset and content of each line that is not blank."""
    with _open(path) as file:
        number = offset = 0
        while line := file.readline(MAX_LINE_BYTES + 1):
            number += 1
            if len(line) > MAX_LINE_BYTES:
                raise UserError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE_BYTES >> 20} MB")
            offset += len(line)
            line = line.removeprefix(codecs.BOM_UTF8)  # On any line, since files get concatenated.
            if line and not line.isspace():
                yield number, offset - len(line), line


def _as_record(parsed: object) -> Record:
    if not isinstance(parsed, dict):
        raise UserError(f"a row is a JSON object, not a {type(parsed).__name__}")
    return parsed


def parse_line(line: bytes) -> Record:
    try:
        return _as_record(_decoder.decode(line))
    except RecursionError:
        raise UserError("the row is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF-8" in str(error) or b"\0" in line:
            raise UserError("not UTF-8 text; save the file as UTF-8") from None
        advice = "write null for NaN" if b"NaN" in line else "each line holds one whole object, with double quotes"
        raise UserError(f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')}); {advice}") from None


def _text_lines(path: Path, file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), ""), 1):
        if len(line) > MAX_LINE_BYTES:
            raise UserError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE_BYTES >> 20} MB")
        if re.search("[\0\udc80-\udcff]", line):
            raise UserError(f"{path}:{number}: not UTF-8 text; save the file as UTF-8")
        yield line


def _cell(text: str) -> Any:
    """Lists and objects as JSON or as Python prints them. Everything else stays text, so 007 keeps its zeros."""
    stripped = text.strip()
    if stripped[0] + stripped[-1] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval)[: 1 + (len(text) <= _MAX_LITERAL_CHARS)]:
            try:
                value = parse(stripped)
                json.dumps(value, ensure_ascii=False).encode()  # Sets, bytes and half characters are text after all.
                return value
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return text


def _table(path: Path, delimiters: str) -> Iterator[tuple[int, Record | UserError]]:
    csv.field_size_limit(MAX_LINE_BYTES)
    with io.TextIOWrapper(_open(path), "utf-8-sig", "surrogateescape", newline="") as file:
        first = next((line for line in _text_lines(path, file) if line.strip()), "")
        file.seek(0)
        delimiter = max(delimiters, key=first.count)
        reader = csv.reader(_text_lines(path, file), delimiter=delimiter, skipinitialspace=True, strict=True)
        header: list[str] = []
        number = 1
        try:
            for cells in reader:
                filled = [(column, cell) for column, cell in enumerate(cells) if cell.strip()]
                if filled and not header:
                    header = [cell.strip().lower() for cell in cells]
                    if twice := next((name for name in header if name and header.count(name) > 1), None):
                        raise UserError(f"{path}:{number}: the column {twice!r} is there twice")
                elif filled and (last := filled[-1][0]) and not any(header[last:]):
                    fault = f"{len(filled)} cells under {sum(map(bool, header))} column names"
                    yield number, UserError(f"{fault}; the first line names the columns, and commas need quotes")
                elif filled:
                    yield number, {header[column]: _cell(cell) for column, cell in filled}
                number = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{path}:{number}: a quotation mark is unmatched or misplaced ({error})") from None


def _array(path: Path) -> Iterator[tuple[int, bytes]]:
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
        found = re.search(r"byte (\d+)", str(error))
        number = data.count(b"\n", 0, int(found[1]) if found else len(data)) + 1
        raise UserError(f"{path}:{number}: not a valid JSON array: {error}") from None
    number, offset = 1, 0
    for item in map(bytes, items):
        start = data.index(item, offset)
        number += data.count(b"\n", offset, start)
        yield number, item
        number, offset = number + item.count(b"\n"), start + len(item)


def _parquet(path: Path) -> Iterator[tuple[int, Record]]:
    import pyarrow
    import pyarrow.parquet

    with _open(path) as file:
        try:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(1024)
            yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)
        except pyarrow.ArrowException as error:
            raise UserError(f"{path}: not a readable Parquet file: {error}") from None


def _items(path: Path) -> Iterator[tuple[int, bytes | Record | UserError]]:
    match _format(path):
        case "csv":
            return _table(path, ",;\t")
        case "tsv":
            return _table(path, "\t")
        case "parquet":
            return _parquet(path)
        case "array":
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
