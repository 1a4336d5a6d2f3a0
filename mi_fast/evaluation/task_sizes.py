"""How many rows a task has in the data and in its dataset, so that a part of it never passes for the whole."""

from typing import NamedTuple

import numpy as np

from mi_fast.benchmark.manifest import expected_rows
from mi_fast.data.dataset import Dataset
from mi_fast.schema.scores import Origin


class TaskSize(NamedTuple):
    in_data: int | None = None  # Only if some of them are left out.
    expected: int | None = None  # Of the official split, if `build` wrote the task's file.


def _expected(dataset: Dataset, task: str) -> int | None:
    files = [file.path for file in dataset.files if file.path.stem == task]
    return expected_rows(files[0]) if len(files) == 1 else None


class TaskSizes:
    """Of the tasks of the chosen `rows`."""

    def __init__(self, dataset: Dataset, rows: np.ndarray, origin: Origin) -> None:
        self._sizes: list[TaskSize] = []
        self._task_of_row = np.zeros(len(dataset), np.int32)
        all_rows = dataset.rows_by_task()
        for task, chosen in dataset.rows_by_task(rows).items():
            in_data = len(all_rows[task])
            expected = None if origin == "generated" else _expected(dataset, task)  # Those are no dataset's rows.
            self._task_of_row[chosen] = len(self._sizes)
            self._sizes.append(TaskSize(in_data if len(chosen) < in_data else None, expected))

    def of_row(self, index: int) -> TaskSize:
        return self._sizes[self._task_of_row[index]]
