"""The few shapes that a run's micro-batches are padded to, so that each of them can have a CUDA graph."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mi_fast.models.ofa.batches.packing import Shape, power_of_two

GRAPH_LIMIT = 40
_MOST_PLANNED = 20  # The other graphs are kept for shapes that the plan did not foresee.
_CAPTURE_COST = 5  # In passes. A shape that saves less padding than this over the whole run is not worth a graph.
_MOST_ABSORBED_QUERIES = 64


def cost_in_tokens(shape: Shape, patches: int) -> Any:
    """The work and memory of a pass, in encoder tokens, by OFA-large's proportions. The fields may be arrays."""
    resnet = shape.images * patches / 3
    decoder = 1.5 * shape.targets
    cross_attention = 1.5 * shape.samples * np.minimum(shape.longest_target, _MOST_ABSORBED_QUERIES)
    bias = (patches * (shape.images > 0) + shape.longest_text) ** 2 / 1000
    return shape.tokens + resnet + decoder + cross_attention + bias


def _round_up(count: int, *, steps_per_doubling: int, least_step: int) -> int:
    """To one of a few evenly spaced values between the powers of two around `count`."""
    lower_power_of_two = 2 ** count.bit_length() // 2
    step = max(lower_power_of_two // steps_per_doubling, least_step)
    return math.ceil(count / step) * step


def rounded(shape: Shape) -> Shape:
    """Finely where padding is dear, and coarsely where it is cheap."""
    longest_text = power_of_two(shape.longest_text, least=64)
    return shape._replace(
        images=_round_up(shape.images, steps_per_doubling=8, least_step=1),
        text=shape.samples * longest_text,  # Only the embedding runs on these rows.
        tokens=_round_up(shape.tokens, steps_per_doubling=32, least_step=128),
        targets=_round_up(shape.targets, steps_per_doubling=2, least_step=64),
        longest_text=longest_text,
        longest_target=power_of_two(shape.longest_target, least=8),
    )


class Buckets:
    """`ceiling` is the most that a shape may cost, in tokens, unless a micro-batch needs more by itself."""

    def __init__(self, patches: int, ceiling: float = math.inf) -> None:
        self._patches = patches
        self._ceiling = ceiling
        self.shapes: list[Shape] = []

    def _cost(self, shape: Shape) -> Any:
        return cost_in_tokens(shape, self._patches)

    def plan(self, expected: Mapping[Shape, float]) -> None:
        """Merges the shapes that a run is expected to need, rarest first, until each that is left is worth a graph."""
        uses: dict[Shape, float] = defaultdict(float)
        for shape, count in expected.items():
            uses[rounded(shape)] += count

        settled: set[Shape] = set()
        while unsettled := [shape for shape in uses if shape not in settled]:
            rarest = min(unsettled, key=uses.__getitem__)
            others = [shape for shape in uses if shape != rarest]
            their_uses = [uses[other] for other in others]
            partner, padding = self._best_partner(rarest, uses[rarest], others, their_uses)
            is_worth_a_graph = padding > _CAPTURE_COST * self._cost(rarest) and len(uses) <= _MOST_PLANNED
            if partner is None or is_worth_a_graph:
                settled.add(rarest)
                continue
            count = uses.pop(rarest) + uses.pop(partner)
            uses[rarest.covering(partner)] += count
        common = sorted(uses, key=uses.__getitem__, reverse=True)[:GRAPH_LIMIT]
        self.shapes = sorted(common, key=self._cost, reverse=True)

    def _best_partner(
        self, shape: Shape, uses: float, others: Sequence[Shape], their_uses: Sequence[float]
    ) -> tuple[Shape | None, float]:
        """The one of `others` that merges with `shape` for the least added padding, and that padding in tokens."""
        if not others:
            return None, 0
        table = np.array(others)  # A row for each shape. Transposed, it makes one shape of arrays, costed all at once.
        merged_cost = self._cost(Shape(*np.maximum(table, shape).T))
        own_padding = uses * (merged_cost - self._cost(shape))
        their_padding = np.array(their_uses) * (merged_cost - self._cost(Shape(*table.T)))
        padding = np.where(merged_cost <= self._ceiling, own_padding + their_padding, np.inf)
        best = int(padding.argmin())
        if np.isinf(padding[best]):  # Every merged shape is over the ceiling.
            return None, 0
        return others[best], padding[best]

    def fit(self, needed: Shape) -> Shape:
        """The cheapest known shape that holds `needed`, or else a new one."""
        holding = [shape for shape in self.shapes if shape.covering(needed) == shape]
        if holding:
            return min(holding, key=self._cost)
        new = rounded(needed)
        if len(self.shapes) >= GRAPH_LIMIT:
            return new
        # Widened to its nearest neighbour, it will also hold the next micro-batches that are unusual in this way.
        neighbour, _ = self._best_partner(new, uses=1, others=self.shapes, their_uses=[1] * len(self.shapes))
        self.shapes.append(new.covering(neighbour) if neighbour else new)
        return self.shapes[-1]
