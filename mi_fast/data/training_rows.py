"""The rows that a run trains on, as a model needs to see them to prepare for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.instructions import SavedTask
from mi_fast.data.sampling import Mixture

RowsByTask = dict[str, np.ndarray]


@dataclass(frozen=True)
class Stage:
    """A stretch of steps that draws from one mixture."""

    mixture: Mixture
    first_step: int
    samples: int
    batch_size: int

    @property
    def steps(self) -> int:
        return math.ceil(self.samples / self.batch_size)

    def positions(self, step: int) -> range:
        """The places in the mixture of that step's global batch."""
        first = (step - self.first_step) * self.batch_size
        return range(first, min(first + self.batch_size, self.samples))


def spread(rows: np.ndarray, count: int) -> list[int]:
    """Up to `count` of the rows, evenly spaced."""
    stride = math.ceil(len(rows) / count)
    return rows[::stride].tolist()


class TrainingRows:
    """Training's `Curriculum` chooses these."""

    dataset: Dataset
    rows_by_task: RowsByTask
    stages: Sequence[Stage]

    def sample(self, count: int) -> list[int]:
        """The indices of about `count` rows, equally many of each task."""
        return self.sample_of_each_task(math.ceil(count / len(self.rows_by_task)))

    def sample_of_each_task(self, count: int) -> list[int]:
        return [index for rows in self.rows_by_task.values() for index in spread(rows, count)]

    def templates(self) -> dict[str, SavedTask]:
        """The wording of each task, which is saved with the model."""
        return self.dataset.parser.instructions.to_save(self.rows_by_task)
