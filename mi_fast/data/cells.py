"""What the cells of a CSV or TSV row stand for. A cell is text unless something here says otherwise."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from mi_fast.data.literals import parse_literal
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.values import is_box, scalar_text

_LIST_COLUMNS = ("options", "references")
_ANSWER_COLUMNS = ("target", "prediction", "ranked")
_NAME_COLUMNS = ("id", "task")
_BOOLEAN = re.compile("True|False|TRUE|FALSE")
_FLOAT = re.compile(r"-?(0|[1-9]\d*)\.(0|\d*[1-9])")  # As a program prints one: neither 2.50 nor 02.0.
_LIST_OF_TEXTS = re.compile(r"""\[\s*['"].*\]""", re.DOTALL)


def _printed_type(cell: str) -> type:
    if _BOOLEAN.fullmatch(cell):
        return bool
    return float if _FLOAT.fullmatch(cell) else str


def typed_columns(rows: Iterable[Mapping[str, str]]) -> set[str]:
    """The columns in which every cell is a float, or every cell a boolean. In any other, 2.0 and True are text.

    All rows have the same columns. Most files show in their first row that every column is text.
    """
    types: dict[str, type | None] | None = None  # Of the columns that may still be typed; None while one is empty.
    for cells in rows:
        if types is None:
            types = {column: None for column in cells if column not in _NAME_COLUMNS}
        for column, earlier in list(types.items()):
            if cell := cells[column]:
                types[column] = found = _printed_type(cell)
                if found is str or earlier not in (None, found):
                    del types[column]
        if not types:
            break
    return {column for column, found in (types or {}).items() if found}


def _as_in_json(cell: str) -> str:
    """The text that the same number or boolean has in a JSON row."""
    kind = _printed_type(cell)
    if kind is bool:
        return cell.lower()
    return cell.removesuffix(".0") if kind is float else cell


def _list_cell(column: str, cell: str) -> Any:
    parsed = parse_literal(cell)
    if isinstance(parsed, list):
        return parsed
    if _LIST_OF_TEXTS.fullmatch(cell.strip()):
        cause = "has lost items at '...', as NumPy prints long arrays" if " ... " in cell else "is not a sound list"
        raise UserError(f'{column}: {brief(cell)} {cause}; write it as JSON, such as ["red", "blue"]')
    return cell


def _value_cell(cell: str) -> Any:
    """A list, {"parts": ...} or {"image": ...} if the cell spells one, and else its text."""
    parsed = parse_literal(cell)
    if isinstance(parsed, dict):
        return parsed if parsed.keys() in ({"parts"}, {"image"}) else cell
    if parsed is None:
        return cell
    is_boxes = is_box(parsed) or (bool(parsed) and all(map(is_box, parsed)))
    is_aside = cell.lstrip().startswith("(") and not is_boxes  # Text such as (1, 2) or ("so-called").
    return cell if is_aside else parsed


def _as_its_option(cell: str, options: list) -> str | None:
    """An answer is spelt as its option is: True is the option "True" or the option true, whichever there is."""
    if cell in options:
        return cell
    spellings = {scalar_text(option) for option in options if isinstance(option, str | int | float)}
    return next((spelling for spelling in (cell, _as_in_json(cell)) if spelling in spellings), None)


def _may_be_literal(cell: str) -> bool:
    return cell[0] in "[({" or cell[0].isspace()


def _is_always_text(column: str, cells: Mapping[str, str]) -> bool:
    return column in _NAME_COLUMNS or (column in _ANSWER_COLUMNS and cells.get("output") == "text")


def read_cells(cells: Mapping[str, str], typed: set[str]) -> dict[str, Any]:
    """A record with every column. An empty cell is None."""
    record: dict[str, Any] = {}
    for column, cell in cells.items():
        if not cell:
            record[column] = None
        elif column in typed:
            record[column] = _as_in_json(cell)
        elif column in _LIST_COLUMNS:
            record[column] = _list_cell(column, cell)
        elif not _may_be_literal(cell) or _is_always_text(column, cells):
            record[column] = cell
        elif column == "scoring":
            record[column] = parse_literal(cell) or cell
        else:
            record[column] = _value_cell(cell)

    if isinstance(options := record.get("options"), list):
        for column in _ANSWER_COLUMNS:
            if cells.get(column) and (spelling := _as_its_option(cells[column], options)):
                record[column] = spelling
    return record
