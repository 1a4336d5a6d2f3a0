"""Gives a file's columns the names of a row's keys."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, brief, brief_list, suggestion
from mi_fast.schema.rows import Record
from mi_fast.schema.templates import RESERVED_KEYS

Columns = Mapping[str, str]  # From each key of a row to the column that holds it.

_ANSWER_KEYS = ("target", "references")


def _column_named(column: str, names: Collection[str]) -> str | None:
    """The header of a table is read in lower case."""
    return next((name for name in (column, column.lower()) if name in names), None)


def renamed(record: Mapping[str, Any], columns: Columns) -> Record:
    """A column takes the place of whatever had its new name. A record without that column keeps its own."""
    sources = {key: name for key, column in columns.items() if (name := _column_named(column, record)) is not None}
    kept = {name: value for name, value in record.items() if name not in sources.values()}
    return kept | {key: record[name] for key, name in sources.items()}


def check_columns(columns: Columns, names_of_rows: Iterable[Iterable[str]], *, needs_target: bool) -> None:
    """Refuses a column that no row has. It stops reading once it has seen them all."""
    missing = {key: column for key, column in columns.items() if needs_target or key not in _ANSWER_KEYS}
    seen: dict[str, None] = {}
    for names in names_of_rows:
        seen |= dict.fromkeys(names)
        missing = {key: column for key, column in missing.items() if _column_named(column, seen) is None}
        if not missing:
            return
    for key, column in missing.items():
        if column in RESERVED_KEYS and key not in RESERVED_KEYS:
            raise UserError(f"columns: the key comes first and the column second, so write {column}={key}")
        if key in seen:  # Such as validation rows beside training rows of another form.
            say(f"No row has the column {brief(column)}, so the rows' own {brief(key)} is used.")
        elif seen:
            hint = suggestion(column, seen) or f"; the columns are {brief_list(seen, most=20)}"
            raise UserError(f"columns: no row has the column {brief(column)}, for {key}{hint}")
