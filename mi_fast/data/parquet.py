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


def features_of(path: Path) -> dict[str, Any]:
    """Every column, with what `datasets` has noted of it, or None."""
    with reading_parquet(path), _opened(path) as table:
        schema = table.schema_arrow
        noted = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = (noted.get("info") or {}).get("features") or {}
    return {name: features.get(name) for name in schema.names}


def _rows_of_group(table: Any, index: int) -> Iterator[Record]:
    group = table.metadata.row_group(index)
    fitting_rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
    batch_rows = min(max(fitting_rows, 1), _MOST_BATCH_ROWS)
    for batch in table.iter_batches(batch_rows, row_groups=[index], use_threads=False):
        yield from batch.to_pylist()


def row_groups(path: Path) -> Iterator[tuple[Any, Iterator[Record]]]:
    """pyarrow's metadata of each row group, and its rows. Use it inside `reading_parquet`."""
    import pyarrow

    with _opened(path) as table:
        for index in range(table.num_row_groups):
            yield table.metadata.row_group(index), _rows_of_group(table, index)
    pyarrow.default_memory_pool().release_unused()


def parquet_records(path: Path) -> Iterator[tuple[int, Record]]:
    with reading_parquet(path):
        yield from enumerate((record for _, rows in row_groups(path) for record in rows), start=1)
