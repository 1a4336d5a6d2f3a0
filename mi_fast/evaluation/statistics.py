"""From each row's scores to a task's, the aggregates and Sensitivity, on a scale of 0 to 100."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 50


def resampled(scores: np.ndarray, task: str) -> np.ndarray:
    """[rows, instructions] to [1 + RESAMPLES, instructions]: the means, then those of bootstrap samples of rows.

    Equal rows are merged first, which is much faster for 0-or-1 scores, and makes the order of rows irrelevant.
    """
    patterns, counts = np.unique(scores, axis=0, return_counts=True)
    rows, random = len(scores), np.random.default_rng(zlib.crc32(task.encode()))
    sums = [counts[None] @ patterns]
    for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE):
        sums.append(random.multinomial(rows, counts / rows, _RESAMPLES_AT_ONCE) @ patterns)
    return 100 * np.concatenate(sums) / rows


def interval(values: np.ndarray) -> list[float]:
    """The 95% interval of a statistic of `resampled` means."""
    return np.percentile(values[1:], [2.5, 97.5]).tolist()


def _deviation(means: np.ndarray) -> np.ndarray:
    return (means - means[:, :1]).std(1, ddof=1)  # Shifted, so that equal scores give exactly 0.


def task_result(means: np.ndarray) -> dict[str, Any]:
    observed = means[0]
    return {
        "per_instruction": observed.tolist(),
        "max": float(observed.max()),
        "mean": float(observed.mean()),
        "std": float(_deviation(means)[0]) if len(observed) > 1 else None,
        "interval": interval(means.mean(1)),
    }


def relative_spread(means: np.ndarray) -> np.ndarray:
    """100 x the sample standard deviation over instructions, divided by their mean; 0 where that is 0."""
    mean = means.mean(1)
    return 100 * _deviation(means) / np.where(mean > 0, mean, 1)


def aggregates(multimodal: Sequence[np.ndarray], text: Sequence[np.ndarray]) -> dict[str, Any]:
    """Unweighted means over tasks. Each is None if no task counts towards it."""
    by_task = {
        "aggregate": [means.mean(1) for means in multimodal],
        "aggregate_max": [means.max(1) for means in multimodal],
        "sensitivity": [relative_spread(means) for means in multimodal if means.shape[1] > 1],
        "text_aggregate": [means.mean(1) for means in text],
    }
    overall = {name: np.mean(values, axis=0) for name, values in by_task.items() if values}
    result: dict[str, Any] = {name: float(overall[name][0]) if name in overall else None for name in by_task}
    return result | {"intervals": {name: interval(values) for name, values in overall.items()}}
