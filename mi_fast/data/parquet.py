"""Reads the rows of a Parquet file, a few at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mi_fast.runtime.errors import UserError
from mi_fast.schema.rows import Record

_MOST_BATCH_ROWS = 256
_BATCH_BYTES = 4 << 20
_BUFFER_BYTES = 1 << 20


@contextmanager
def reading_parquet(path: Path) -> Iterator[None]:
    """Besides pyarrow's own errors, a damaged page can make the search for its pictures fail."""
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, LookupError) as error:
        raise UserError(f"{path}: not a readable Parquet file: {error}") from None


def _opened(path: Path) -> Any:
    import pyarrow.parquet

    # With a buffer, it reads a page at a time in place of a whole row group, which pandas makes of a whole file.
    return pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _features(table: Any) -> dict[str, Any]:
    schema = table.schema_arrow
    noted = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = (noted.get("info") or {}).get("features") or {}
    return {name: features.get(name) for name in schema.names}


def features_of(path: Path) -> dict[str, Any]:
    """Every column, with what `datasets` has noted of it, or None."""
    with reading_parquet(path), _opened(path) as table:
        return _features(table)


def _with_json_decoded(value: Any, feature: Any) -> Any:
    """`datasets` stores values of mixed types as JSON texts, such as turns whose content is a text or a list."""
    if value is None or not isinstance(feature, dict):
        return value
    if feature.get("_type") == "Json":
        return json.loads(value)
    if isinstance(value, list):
        return [_with_json_decoded(item, feature.get("feature")) for item in value]
    if isinstance(value, dict):
        return {key: _with_json_decoded(item, feature.get(key)) for key, item in value.items()}
    return value


def _rows_of_group(table: Any, index: int, with_json: dict[str, Any]) -> Iterator[Record]:
    """`with_json` has the features of the columns that hold JSON texts."""
    group = table.metadata.row_group(index)
    fitting_rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
    batch_rows = min(max(fitting_rows, 1), _MOST_BATCH_ROWS)
    for batch in table.iter_batches(batch_rows, row_groups=[index], use_threads=False):
        for row in batch.to_pylist():
            yield _with_json_decoded(row, with_json) if with_json else row


def row_groups(path: Path) -> Iterator[tuple[Any, Iterator[Record]]]:
    """pyarrow's metadata of each row group, and its rows. Use it inside `reading_parquet`."""
    import pyarrow

    with _opened(path) as table:
        with_json = {name: feature for name, feature in _features(table).items() if "'Json'" in repr(feature)}
        for index in range(table.num_row_groups):
            yield table.metadata.row_group(index), _rows_of_group(table, index, with_json)
    pyarrow.default_memory_pool().release_unused()


def parquet_records(path: Path) -> Iterator[tuple[int, Record]]:
    with reading_parquet(path):
        yield from enumerate((record for _, rows in row_groups(path) for record in rows), start=1)
