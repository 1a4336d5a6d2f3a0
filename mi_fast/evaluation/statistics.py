"""From each row's scores to a task's, the aggregates and Sensitivity, on a scale of 0 to 100.

Scores are held as [1 + RESAMPLES, instructions]: first those of the rows as they are, then those of each bootstrap
sample of the rows. Whatever is computed from such an array has its value in front, and its interval in the rest.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mi_fast.metrics.metric import OverTask
from mi_fast.schema.scores import Interval

RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 50


class Estimate(NamedTuple):
    value: float
    interval: Interval


def _resampled_sums(table: np.ndarray, task: str) -> np.ndarray:
    """[rows, columns] to [1 + RESAMPLES, columns].

    Equal rows are merged first, which is much faster for 0-or-1 scores, and makes the order of rows irrelevant.
    """
    patterns, counts = np.unique(table, axis=0, return_counts=True)
    rows = len(table)
    random = np.random.default_rng(zlib.crc32(task.encode()))
    sums = [counts[None] @ patterns]
    for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE):
        drawn_counts = random.multinomial(rows, counts / rows, size=_RESAMPLES_AT_ONCE)
        sums.append(drawn_counts @ patterns)
    return np.concatenate(sums)


def resampled_means(row_scores: np.ndarray, task: str) -> np.ndarray:
    """For a metric of single answers. `row_scores` is [rows, instructions], from 0 to 1."""
    return 100 * _resampled_sums(row_scores, task) / len(row_scores)


def resampled_over_task(metric: OverTask, statistics: Sequence[np.ndarray], task: str) -> np.ndarray:
    """For a metric of a whole task. `statistics` are what it measured under each instruction, on the same rows."""
    table = np.concatenate(statistics, axis=1)  # Side by side, so that all instructions meet the same samples.
    means = _resampled_sums(table, task) / len(table)
    ends = np.cumsum([own.shape[1] for own in statistics])
    scores = [metric.combine(own) for own in np.split(means, ends[:-1], axis=1)]
    return 100 * np.stack(scores, axis=1)


def interval(values: np.ndarray) -> Interval:
    """The 95% interval of a statistic of resampled scores."""
    low, high = np.percentile(values[1:], [2.5, 97.5]).tolist()
    return low, high


def mean_score(scores: np.ndarray) -> np.ndarray:
    """Over instructions."""
    return scores.mean(axis=1)


def deviation(scores: np.ndarray) -> np.ndarray:
    """The sample standard deviation over instructions."""
    shifted = scores - scores[:, :1]  # So that equal scores give exactly 0.
    return shifted.std(axis=1, ddof=1)


def relative_spread(scores: np.ndarray) -> np.ndarray:
    """100 x the deviation over instructions, divided by their mean; 0 where that is 0."""
    mean = scores.mean(axis=1)
    return 100 * deviation(scores) / np.where(mean > 0, mean, 1)


def means_over_tasks(of_each_task: Mapping[str, Sequence[np.ndarray]]) -> dict[str, Estimate]:
    """Unweighted, of each statistic. One to which no task counts is left out."""
    estimates = {}
    for name, values in of_each_task.items():
        if values:
            overall = np.mean(values, axis=0)
            estimates[name] = Estimate(float(overall[0]), interval(overall))
    return estimates
