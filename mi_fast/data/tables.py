"""Splits CSV and TSV text into rows of named cells."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice, tee
from pathlib import Path
from typing import Any

from mi_fast.data.cells import read_cells, typed_columns
from mi_fast.data.columns import Columns, renamed
from mi_fast.runtime.errors import UserError, brief

_MAX_NAME_CHARS = 200
_SEPARATOR_LINE = re.compile(r'"?sep=([,;\t|])"?\s*', re.IGNORECASE)  # Excel's way to name the delimiter.
_WHOLLY_QUOTED = re.compile(r'"(?:[^"]|"")*+"')

Lines = Callable[[], Iterator[str]]  # Each call reads the file from its start.


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell


def cells_of_one_line(line: str) -> list[str]:
    """Of a TSV file that is too large to be read twice, so that each line must show whether a program quoted it."""
    cells = [cell.strip() for cell in line.split("\t")]
    if '"' not in line:
        return cells
    is_all_quoted = all(cell.startswith('"') and cell.endswith('"') for cell in cells)
    return [
        _unquoted(cell) if is_all_quoted or ('""' in cell and _WHOLLY_QUOTED.fullmatch(cell)) else cell
        for cell in cells
    ]


class Table:
    """`delimiters` are those that the file may have; its first line decides."""

    def __init__(self, path: Path, lines: Lines, delimiters: str, columns: Columns) -> None:
        self._path = path
        self._columns = columns
        self._lines = lines
        first = next((line for line in lines() if line.strip()), "")
        named = _SEPARATOR_LINE.fullmatch(first)
        self._separator_line = first if named else None
        self._delimiter = named[1] if named else max(delimiters, key=first.count)

    def _content(self) -> Iterator[str]:
        if self._separator_line is None:
            return self._lines()
        return ("\n" if line == self._separator_line else line for line in self._lines())

    @cached_property
    def _has_a_row_a_line(self) -> bool:
        """Many programs write TSV without any quoting, and a quotation mark in such a file is only a character."""
        if self._delimiter != "\t":
            return False
        counts = {line.count("\t") for line in self._content() if line.strip()}
        return len(counts) == 1 and counts != {0}

    def _cells_between_tabs(self) -> Iterator[list[str]]:
        for line in self._content():
            yield [cell.lstrip(" ") for cell in line.rstrip("\r\n").split("\t")]

    @cached_property
    def _is_quoted(self) -> bool:
        """A program that quotes does so for every cell that holds a quotation mark."""
        with_marks = (cell for cells in self._cells_between_tabs() for cell in cells if '"' in cell)
        return all(map(_WHOLLY_QUOTED.fullmatch, with_marks))

    def _split_at_tabs(self) -> Iterator[tuple[int, list[str]]]:
        for number, cells in enumerate(self._cells_between_tabs(), 1):
            if self._is_quoted:
                cells = [_unquoted(cell) for cell in cells]
            yield number, cells

    def _split_with_quoting(self) -> Iterator[tuple[int, list[str]]]:
        to_parse, to_inspect = tee(self._content())  # The reader does not tell which lines made up a row.
        reader = csv.reader(to_parse, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        number = 1
        try:
            for cells in reader:
                own_lines = list(islice(to_inspect, reader.line_num + 1 - number))
                if len(own_lines) > 1 and self._are_rows_themselves(own_lines, len(cells)):
                    raise csv.Error(f"it joins the rows up to line {reader.line_num} into one cell")
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{self._path}:{number}: a quotation mark is unmatched or misplaced ({error})") from None

    def _are_rows_themselves(self, lines: list[str], columns: int) -> bool:
        """Whether the lines of one quoted cell each have a whole row's delimiters, as prose would not."""
        if columns < 2 or any(line.count(self._delimiter) != columns - 1 for line in lines):
            return False
        could_be_prose = columns == 2 or any(f"{self._delimiter} " in line for line in lines)
        return self._delimiter == "\t" or not could_be_prose

    def _header(self, number: int, cells: list[str]) -> list[str]:
        if len(cells) == 1 and re.search("[,;]", cells[0]):
            raise UserError(f"{self._path}:{number}: the column names have no tabs between them; is it a .csv file?")
        for cell in cells:
            if len(cell) > _MAX_NAME_CHARS:
                raise UserError(
                    f"{self._path}:{number}: the first line must name the columns, and it holds {brief(cell)}"
                )
        header = [cell.strip().lower() for cell in cells]
        seen = set()
        for name in filter(None, header):
            if name in seen:
                raise UserError(f"{self._path}:{number}: the column {brief(name)} is there twice")
            seen.add(name)
        return header

    def _named_cells(self) -> Iterator[tuple[int, dict[str, str] | UserError]]:
        header: list[str] = []
        rows = self._split_at_tabs() if self._has_a_row_a_line else self._split_with_quoting()
        for number, cells in rows:
            filled = [column for column, cell in enumerate(cells) if cell.strip()]
            if not filled:
                continue
            if not header:
                header = self._header(number, cells)
            elif not any(header[filled[-1] :]):  # Its last cell lies beyond the last named column.
                fault = f"{len(filled)} cells under {sum(map(bool, header))} column names"
                yield number, UserError(f"{fault}; the first line names the columns, and commas need quotes")
            else:
                named = dict.fromkeys(header, "") | {header[column]: cells[column] for column in filled}
                named.pop("", None)  # Such as the index that pandas writes.
                yield number, renamed(named, self._columns) if self._columns else named

    def column_names(self) -> list[str]:
        """As the file has them. It reads only the first row."""
        rows = ((number, cells) for number, cells in self._split_with_quoting() if any(map(str.strip, cells)))
        first = next(rows, None)
        return list(filter(None, self._header(*first))) if first else []

    def _sound_rows(self) -> Iterator[dict[str, str]]:
        """Faults are left to the second pass, which reports them in their order."""
        try:
            yield from (cells for _, cells in self._named_cells() if isinstance(cells, dict))
        except UserError:
            return

    def records(self) -> Iterator[tuple[int, dict[str, Any] | UserError]]:
        """Each row's line number, and its record or its fault. A first pass finds the types of the columns."""
        typed = typed_columns(self._sound_rows())
        for number, cells in self._named_cells():
            if isinstance(cells, UserError):
                yield number, cells
                continue
            try:
                record = read_cells(cells, typed)
            except UserError as error:
                yield number, error
                continue
            yield number, record
