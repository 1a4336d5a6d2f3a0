"""Where each row of a dataset lies, and what is known of it without reading it."""

from array import array
from typing import Any

import numpy as np

from mi_fast.data.rows import task_of
from mi_fast.runtime.errors import UserError

_MAX_TASKS = 1 << 16


class RowIndex:
    """Each array has one entry a row, 19 bytes in all, so that millions of rows take little memory."""

    def __init__(self) -> None:
        self.offsets = array("q")  # In bytes, into the file that holds the row's JSON.
        self.sizes = array("I")  # In bytes.
        self.line_numbers = array("I")  # In the user's file.
        self.has_image = bytearray()
        self._tasks = array("H")
        self._task_numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def task_names(self) -> list[str]:
        return list(self._task_numbers)

    def add(self, *, line_number: int, offset: int, size: int, task: Any, unnamed_task: str, image: Any) -> None:
        """`task` and `image` are as the record has them."""
        task_number = self._task_numbers.get(task) if isinstance(task, str) else None
        if task_number is None:
            task_number = self._number_of(task_of(task, unnamed_task))
        self.offsets.append(offset)
        self.sizes.append(size)
        self.line_numbers.append(line_number)
        self.has_image.append(bool(image))
        self._tasks.append(task_number)

    def _number_of(self, task: str) -> int:
        number = self._task_numbers.setdefault(task, len(self._task_numbers))
        if number >= _MAX_TASKS:
            raise UserError(f"more than {_MAX_TASKS:,} different tasks; `task` names a kind of row, not the row")
        return number

    def forget_from(self, first_row: int) -> None:
        for column in (self.offsets, self.sizes, self.line_numbers, self.has_image, self._tasks):
            del column[first_row:]

    def group_by_task(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Each task's rows keep their order. A task with none is left out."""
        names = self.task_names
        if len(names) == 1 and len(rows):
            return {names[0]: rows}
        tasks = np.frombuffer(self._tasks, np.uint16)[rows]
        in_task_order = rows[np.argsort(tasks, kind="stable")]
        ends = np.bincount(tasks).cumsum()
        groups = np.split(in_task_order, ends[:-1])
        return {name: group for name, group in zip(names, groups) if len(group)}
