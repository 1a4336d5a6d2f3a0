"""NLVR's consistency: the share of groups, such as a sentence's pictures, whose every row is answered rightly."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mi_fast.metrics.accuracy import ACCURACY, accuracy
from mi_fast.metrics.metric import AnsweredRow, Metric, OverTask

if TYPE_CHECKING:
    from numpy import ndarray

_NO_GROUPS = 1e-12  # A bootstrap sample of a tiny task may draw none.


def _measure(rows: Sequence[AnsweredRow]) -> "ndarray":
    """A group's first row stands for it, and the others for nothing, so that groups are what is resampled."""
    import numpy as np

    first_rows: dict[str | None, int] = {}
    statistics = np.zeros((len(rows), 2))
    is_consistent, is_group = statistics.T
    for number, row in enumerate(rows):
        first = first_rows.setdefault(row.group, number)
        if first == number:
            is_group[first] = is_consistent[first] = True
        if not accuracy(row.prediction, row.references, row.options):
            is_consistent[first] = False
    return statistics


def _combine(means: "ndarray") -> "ndarray":
    consistent, groups = means.T
    return consistent / groups.clip(min=_NO_GROUPS)


CONSISTENCY = Metric(
    name="consistency",
    title="consistency",
    outputs=ACCURACY.outputs,
    score=accuracy,
    over_task=OverTask(measure=_measure, combine=_combine),
    needs="group",
)
