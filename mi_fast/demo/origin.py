"""Tells the demo's generated rows from the benchmark's real ones, for the results that are measured on them."""

from pathlib import Path

from mi_fast.data.dataset import Dataset
from mi_fast.demo.stamp import is_in_a_demo
from mi_fast.evaluation.origin import is_as_built
from mi_fast.schema.scores import Origin


def data_origin(dataset: Dataset) -> Origin:
    """`datasets` if `mi-fast build` wrote every file as it is now, and neither rows nor pictures are the demo's."""
    files = [file.path for file in dataset.files]
    first_rows = [dataset[int(rows[0])] for rows in dataset.rows_by_task().values()]
    pictures = [Path(row.image.file) for row in first_rows if row.image and row.image.file]
    if any(is_in_a_demo(path) for path in files + pictures):
        return "generated"
    if all(is_as_built(path) for path in files):
        return "datasets"
    return "unknown"
