"""VisDial's mean reciprocal rank of the right answer among a row's candidates."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mi_fast.metrics.accuracy import accuracy
from mi_fast.metrics.metric import AnsweredRow, Metric, OverTask, only_statistic

if TYPE_CHECKING:
    from numpy import ndarray


def _measure(rows: Sequence[AnsweredRow]) -> "ndarray":
    import numpy as np

    return 1 / np.array([[row.target_rank] for row in rows], dtype=np.float64)


MRR = Metric(
    name="mrr",
    title="MRR",
    outputs=("text",),
    score=accuracy,
    over_task=OverTask(measure=_measure, combine=only_statistic),
    needs="candidates",
)
