"""Sees to it that a task has exactly one line for each cell, which is one row under one instruction."""

from array import array
from pathlib import Path

import numpy as np

from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.predictions import Prediction


class Cells:
    def __init__(self, task: str, instructions: int) -> None:
        self._task = task
        self._instructions = instructions
        self._row_numbers: dict[str, int] = {}
        self._is_filled = bytearray()
        self._cell_of_line = array("q")

    def add(self, line: Prediction) -> None:
        if line.row not in self._row_numbers:
            self._row_numbers[line.row] = len(self._row_numbers)
            self._is_filled.extend(bytes(self._instructions))
        cell = self._row_numbers[line.row] * self._instructions + line.instruction
        if self._is_filled[cell]:
            raise UserError(f"{line.place}: a second line for id {brief(line.id)}, instruction {line.instruction}")
        self._is_filled[cell] = True
        self._cell_of_line.append(cell)

    def check_are_filled(self, path: Path) -> None:
        gap = self._is_filled.find(0)
        if gap >= 0:
            row, instruction = divmod(gap, self._instructions)
            row_id = list(self._row_numbers)[row].rpartition("/")[0]
            raise UserError(
                f"{path}: the task {self._task} has no line for id {brief(row_id)} "
                f"under instruction {instruction} (they count from 0), so its instructions cannot be compared"
            )

    def line_numbers(self, rows: list[str]) -> np.ndarray:
        """[rows, instructions]: which of the added lines is in each cell of those rows."""
        as_added = np.argsort(self._cell_of_line).reshape(-1, self._instructions)
        return as_added[[self._row_numbers[row] for row in rows]]
