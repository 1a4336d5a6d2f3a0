"""Cuts a rank's rows of one step into micro-batches that fit in memory, and chooses the shape of each."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from mi_fast.models.ofa.batches.buckets import Buckets, cost_in_tokens, rounded
from mi_fast.models.ofa.batches.packing import NO_PATCHES, Example, Shape

_ROWS_PLAYED = 32_000  # For a plan. Enough to meet all but about one micro-batch in a thousand.
_ROOM_FOR_MERGING = 1.1  # A bucket holds micro-batches that are large in different ways, so it is larger than each.
_BUDGET_AFTER_FAILURE = 0.8  # Of the micro-batch that did not fit.


class Forecast(NamedTuple):
    """A sample of a stage's rows, from which its micro-batches can be foreseen."""

    examples: Sequence[Example]
    rows_per_step: int  # Of one rank.
    steps: int

    def shares(self) -> Iterator[list[Example]]:
        """One rank's rows, step after step without end, drawn epoch by epoch as training draws them."""
        draw = random.Random(0)
        waiting: list[Example] = []
        while True:
            while len(waiting) < self.rows_per_step:
                waiting += draw.sample(self.examples, len(self.examples))
            yield waiting[: self.rows_per_step]
            del waiting[: self.rows_per_step]


class MicroBatch(NamedTuple):
    examples: Sequence[Example]
    shape: Shape


@dataclass
class Cutter:
    patches: int
    most_rows: int
    share_images: bool = True  # Whether rows with the same picture share one pass through the ResNet.
    least: Shape = field(default_factory=Shape)  # Every micro-batch is padded to at least this.
    token_budget: float = math.inf  # The most that a padded micro-batch may cost. One row is never cut further.
    forecasts: Sequence[Forecast] = ()
    buckets: Buckets | None = None

    def cost(self, shape: Shape) -> float:
        return cost_in_tokens(shape, self.patches)

    def needed(self, examples: Sequence[Example]) -> Shape:
        images = [example.image for example in examples if example.image != NO_PATCHES]
        image_count = len(set(images)) if self.share_images else len(images)
        return Shape.of(examples, image_count, self.patches).covering(self.least)

    def cut(self, examples: Sequence[Example]) -> list[MicroBatch]:
        parts = self._parts(examples)
        if self.buckets is None:
            return parts
        return [MicroBatch(part.examples, self.buckets.fit(part.shape)) for part in parts]

    def _parts(self, examples: Sequence[Example]) -> list[MicroBatch]:
        """The fewest runs of equally many rows that are all within the budget. Even parts need the fewest shapes."""
        rows = self.most_rows
        while True:
            runs = [examples[first : first + rows] for first in range(0, len(examples), rows)]
            parts = [MicroBatch(run, self.needed(run)) for run in runs]
            dearest = max((self.cost(rounded(part.shape)) for part in parts), default=0)
            if rows == 1 or dearest * _ROOM_FOR_MERGING <= self.token_budget:
                return parts
            rows_for_one_more_part = math.ceil(len(examples) / (len(parts) + 1))
            rows = min(rows_for_one_more_part, rows - 1)

    def expected_shapes(self, rows_played: int = _ROWS_PLAYED) -> dict[Shape, float]:
        """About how often one rank will need each shape in the whole run."""
        expected: dict[Shape, float] = defaultdict(float)
        for forecast in self.forecasts:
            steps_played = math.ceil(rows_played / forecast.rows_per_step)
            # A short run is played in full several times, as its own steps may fall any of those ways.
            for share in islice(forecast.shares(), steps_played):
                for part in self._parts(share):
                    expected[part.shape] += forecast.steps / steps_played
        return expected

    def plan_buckets(self) -> list[Shape]:
        """From now on, micro-batches are padded to buckets. Returns the planned ones, the dearest first."""
        buckets = Buckets(self.patches, ceiling=self.token_budget)
        buckets.plan(self.expected_shapes())
        self.buckets = buckets
        return list(buckets.shapes)

    def lower_budget(self, failed: Sequence[Shape]) -> None:
        """After a pass of one of these shapes ran out of memory."""
        lowered = _BUDGET_AFTER_FAILURE * max(map(self.cost, failed), default=math.inf)
        if lowered < self.token_budget:  # Steps that were cut ahead of an earlier failure must not lower it again.
            self.token_budget = lowered
            if self.buckets:
                self.plan_buckets()
