"""Foresees the shapes of OFA's micro-batches, for the budget of a GPU's memory and for CUDA graphs."""

from functools import partial

import torch

from mi_fast.models.ofa.batches.batch import Batch
from mi_fast.models.ofa.batches.buckets import GRAPH_LIMIT, rounded
from mi_fast.models.ofa.batches.loader import Loader
from mi_fast.models.ofa.batches.packing import Shape
from mi_fast.models.ofa.network.architecture import Architecture
from mi_fast.models.pass_planner import PlannedPass

_ROWS_PLAYED = 1000  # A trial needs a large micro-batch of the data's usual proportions, and not the very largest.
# For each token, layer and unit of width, a pass keeps about 20 values. This allows for three times that.
_CAUTIOUS_VALUES = 64


class OFAPlanner:
    """OFA's `PassPlanner`."""

    def __init__(self, loader: Loader, size: Architecture) -> None:
        self.graph_limit = GRAPH_LIMIT
        self.cautious_values_per_token = _CAUTIOUS_VALUES * size.width * size.encoder_layers
        self._loader = loader
        self._cutter = loader.cutter
        self._planned: list[Shape] = []

    @property
    def has_rows(self) -> bool:
        return bool(self._cutter.forecasts)

    @property
    def token_budget(self) -> float:
        return self._cutter.token_budget

    def set_budget(self, tokens: float) -> None:
        self._cutter.token_budget = tokens

    def dearest_pass(self) -> PlannedPass:
        shapes = map(rounded, self._cutter.expected_shapes(_ROWS_PLAYED))
        return self._pass_of(max(shapes, key=self._cutter.cost))

    def plan_passes(self) -> list[PlannedPass]:
        self._planned = self._cutter.plan_buckets()
        return [self._pass_of(shape) for shape in self._planned]

    def lower_budget(self) -> None:
        self._cutter.lower_budget(self._planned)

    def _pass_of(self, shape: Shape) -> PlannedPass:
        return PlannedPass(
            rows=shape.samples, tokens=self._cutter.cost(shape), make_blank=partial(self._loader.blank, shape)
        )

    def trial_batch(self) -> Batch:
        samples = min(2, self._cutter.most_rows)
        target_tokens = 4
        batch = self._loader.synthetic(samples, prompt_tokens=16, target_tokens=target_tokens)
        batch.images.random_(generator=torch.Generator(batch.images.device).manual_seed(0))
        unpadded = slice(samples * target_tokens)
        batch.targets.labels[unpadded] = batch.targets.ids[unpadded]
        return batch
