"""Which row comes at each position of training: a pure function of the seed and that position."""

import math
import zlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

_MASK = (1 << 64) - 1
_FEISTEL_ROUNDS = 4


def mix(*numbers: int) -> int:
    """A 64-bit hash of the numbers (SplitMix64's finaliser)."""
    state = 0
    for number in numbers:
        state = (state + number + 0x9E3779B97F4A7C15) & _MASK
        state = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
        state = ((state ^ (state >> 27)) * 0x94D049BB133111EB) & _MASK
        state ^= state >> 31
    return state


def shuffled(index: int, size: int, key: int) -> int:
    """Entry `index` of a permutation of range(size). A Feistel network needs no table, however many rows there are."""
    index_bits = (size - 1).bit_length()
    half_bits = max((index_bits + 1) // 2, 2)
    half_mask = (1 << half_bits) - 1
    # The network permutes a power of four. Applying it until the result is in range permutes range(size).
    while True:
        left = index >> half_bits
        right = index & half_mask
        for round_number in range(_FEISTEL_ROUNDS):
            scrambled = mix(key + right * _FEISTEL_ROUNDS + round_number) & half_mask
            left, right = right, left ^ scrambled
        index = (left << half_bits) | right
        if index < size:
            return index


def capped(rows: np.ndarray, cap: int | None, seed: int, task: str) -> np.ndarray:
    """A uniform sample of at most `cap` rows, in their order."""
    if cap is None or len(rows) <= cap:
        return rows
    key = mix(seed, zlib.crc32(task.encode()))
    return rows[sorted(shuffled(index, len(rows), key) for index in range(cap))]


def held_out(image_keys: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Marks the rows of that fraction of the images, and of at least one."""
    images = np.unique(image_keys)
    count = max(round(fraction * len(images)), 1)
    chosen = capped(images, count, seed, task="valid")
    return np.isin(image_keys, chosen)


class Mixture:
    """An epoch uses each row of a task `weight` times. Fractions take turns, so that all rows are used in time."""

    def __init__(self, rows_by_task: Mapping[str, np.ndarray], weights: Mapping[str, float], seed: int) -> None:
        self.rows_by_task = rows_by_task
        self._seed = seed
        # How many of an epoch's slots each task fills. The tasks' slots follow each other, from `_starts`.
        self.quotas = {task: max(round(len(rows) * weights.get(task, 1)), 1) for task, rows in rows_by_task.items()}
        self._tasks = list(rows_by_task)
        self._starts = [0, *accumulate(self.quotas.values())]

    def __len__(self) -> int:
        return self._starts[-1]

    def row(self, position: int) -> int:
        epoch, index = divmod(position, len(self))
        slot = shuffled(index, len(self), mix(self._seed, epoch))
        task_number = bisect_right(self._starts, slot) - 1
        task = self._tasks[task_number]
        rows = self.rows_by_task[task]
        quota = self.quotas[task]
        slot_in_task = slot - self._starts[task_number]
        if quota == len(rows):
            return int(rows[slot_in_task])
        # The task goes through its rows in laps that run on across epochs, each lap in an order of its own.
        lap, place_in_lap = divmod(epoch * quota + slot_in_task, len(rows))
        lap_key = mix(self._seed, lap, task_number)
        return int(rows[shuffled(place_in_lap, len(rows), lap_key)])


def balanced_shares(costs: Sequence[float], ranks: int) -> list[list[int]]:
    """Deals items to ranks, dearest first, each to the rank with the least so far. Counts stay within an even share."""
    shares: list[list[int]] = [[] for _ in range(ranks)]
    loads = [0.0] * ranks
    most_items = math.ceil(len(costs) / ranks)
    for item in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        rank = min(range(ranks), key=loads.__getitem__)
        shares[rank].append(item)
        is_full = len(shares[rank]) >= most_items
        loads[rank] += math.inf if is_full else costs[item]
    return [sorted(share) for share in shares]
