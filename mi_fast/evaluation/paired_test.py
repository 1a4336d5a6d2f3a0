"""The randomisation test behind `compare`.

If two models are equal, it is an accident which of them gave which answers on a photo. So the two models' answers are
swapped on a random half of the photos, many times, and the real difference is held against the differences that this
gives. That is exact for equal models, at any number of rows and for any statistic, Sensitivity too.

Two models can also be equally steady while they favour different instructions. Swapping then evens out both, and gives
too small differences of Sensitivity. Where the data show such models, random halves of the photos measure the noise as
well, and the more cautious of the two results counts.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mi_fast.evaluation.statistics import deviation, mean_score, relative_spread
from mi_fast.schema.comparisons import Difference

SWAPS = 3999  # With the rows as they are, p is then a multiple of 1 / 4,000.
ALPHA = 0.05
FEWEST_CLUSTERS = 6  # With five, even a model that wins on all of them has p = 2 / 2^5.
_ALPHA_FOR_UNLIKE_MODELS = 0.01
_WIDEST_DIFFERENCE = 100.0
_SWAPS_AT_ONCE = 200
_ROUNDING = 1e-9


class Swaps:
    """For each sample and cluster, whether the models change places. All tasks share them, as they share photos."""

    def __init__(self, clusters: int, count: int = SWAPS, seed: int = 0) -> None:
        bytes_per_sample = (clusters + 7) // 8
        self._bits = np.random.default_rng(seed).integers(256, size=(1 + count, bytes_per_sample), dtype=np.uint8)
        self._bits[0] = 0  # The rows as they are.

    def sums(self, table: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """[rows, columns] to [samples, columns]: the sums over the rows that are swapped."""
        distinct, position = np.unique(clusters, return_inverse=True)
        by_cluster = np.zeros((len(distinct), table.shape[1]))
        np.add.at(by_cluster, position, table)
        sums = []
        for first in range(0, len(self._bits), _SWAPS_AT_ONCE):
            is_swapped = np.unpackbits(self._bits[first : first + _SWAPS_AT_ONCE], axis=1)[:, distinct]
            sums.append(is_swapped @ by_cluster)
        return np.concatenate(sums)


class Pair(NamedTuple):
    """Something of each model: first as it is, and then in each sample. Its first axis is [1 + samples]."""

    a: np.ndarray
    b: np.ndarray


class TaskSamples(NamedTuple):
    """One task's scores, as [1 + samples, instructions]."""

    swapped: Pair
    halves: Pair  # Each model's own, on the rows that a sample would swap.
    clusters: np.ndarray  # Of each row.


def task_samples(
    of_a: Sequence[np.ndarray],
    of_b: Sequence[np.ndarray],
    *,
    combine: Callable[[np.ndarray], np.ndarray],
    clusters: np.ndarray,
    swaps: Swaps,
) -> TaskSamples:
    """From each instruction's [rows, statistics], whose means over rows `combine` turns into a score."""
    width = max(table.shape[1] for table in (*of_a, *of_b))
    rows = len(clusters)

    def side_by_side(tables: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for table in tables], axis=1)

    def scores(means: np.ndarray) -> np.ndarray:
        return 100 * np.stack([combine(own) for own in np.split(means, len(of_a), axis=1)], axis=1)

    a, b = side_by_side(of_a), side_by_side(of_b)
    sums = swaps.sums(np.concatenate([np.ones((rows, 1)), a, b], axis=1), clusters)
    rows_of_half = sums[:, :1]
    half_of_a, half_of_b = np.split(sums[:, 1:], 2, axis=1)

    def on_halves(half: np.ndarray, whole: np.ndarray) -> np.ndarray:
        """An empty half, as the first sample has, stands for the rows as they are."""
        return scores(np.where(rows_of_half > 0, half / rows_of_half.clip(min=1), whole.mean(axis=0)))

    moved = half_of_b - half_of_a
    return TaskSamples(
        swapped=Pair(scores((a.sum(axis=0) + moved) / rows), scores((b.sum(axis=0) - moved) / rows)),
        halves=Pair(on_halves(half_of_a, a), on_halves(half_of_b, b)),
        clusters=clusters,
    )


def count_clusters(tasks: Sequence[TaskSamples]) -> int:
    return len(np.unique(np.concatenate([task.clusters for task in tasks])))


def _mean_over_tasks(statistic: Callable[[np.ndarray], np.ndarray], tasks: Sequence[Pair]) -> Pair:
    return Pair(
        np.mean([statistic(task.a) for task in tasks], axis=0), np.mean([statistic(task.b) for task in tasks], axis=0)
    )


def _share_as_large(noise: np.ndarray, observed: float) -> float:
    return float(np.mean(np.abs(noise) >= abs(observed) - _ROUNDING))


def _difference(swapped: Pair, clusters: int, other_noise: np.ndarray | None = None) -> Difference:
    """The interval reaches as far to each side as 95% of the noise does, so it leaves out 0 just if p <= 0.05."""
    differences = swapped.b - swapped.a
    observed = float(differences[0])
    noises = [differences] if other_noise is None else [differences, other_noise]
    reach = max(float(np.sort(np.abs(noise))[::-1][int(ALPHA * len(noise))]) for noise in noises)
    low, high = observed - reach, observed + reach
    if clusters < FEWEST_CLUSTERS:  # No difference at all can be ruled out.
        low, high = min(low, -_WIDEST_DIFFERENCE), max(high, _WIDEST_DIFFERENCE)
    return Difference(
        a=float(swapped.a[0]),
        b=float(swapped.b[0]),
        difference=observed,
        interval=(low, high),
        p=max(_share_as_large(noise, observed) for noise in noises),
    )


def score_difference(tasks: Sequence[TaskSamples]) -> Difference:
    """Of the mean score over these tasks."""
    return _difference(_mean_over_tasks(mean_score, [task.swapped for task in tasks]), count_clusters(tasks))


def _favour_other_instructions(tasks: Sequence[TaskSamples]) -> bool:
    """Whether B's lead over A depends on the instruction, beyond chance."""
    unevenness = np.mean([deviation(task.swapped.b - task.swapped.a) for task in tasks], axis=0)
    return _share_as_large(unevenness, unevenness[0]) <= _ALPHA_FOR_UNLIKE_MODELS


def sensitivity_difference(tasks: Sequence[TaskSamples]) -> Difference:
    """Of the Sensitivity over these tasks."""
    noise_of_halves = None
    if _favour_other_instructions(tasks):
        halves = _mean_over_tasks(relative_spread, [task.halves for task in tasks])
        differences = halves.b - halves.a
        noise_of_halves = differences - differences[0]
    swapped = _mean_over_tasks(relative_spread, [task.swapped for task in tasks])
    return _difference(swapped, count_clusters(tasks), noise_of_halves)
