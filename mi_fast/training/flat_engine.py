"""ZeRO 0 to 2. DeepSpeed sees two flat parameters, with and without weight decay, and one gradient for each a step.

Its hooks on the thousand tensors of a large model would cost more than the model does. With the parameters as views of
those two "flats", the model's own forward and backward pass is free of DeepSpeed, and can replay from a CUDA graph. A
rank may run any number of micro-batches, even none.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mi_fast.kernels.gradients import write_gradients
from mi_fast.models.pass_planner import Batch
from mi_fast.models.trainee import Recut, Trainee
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import tuning_convolutions
from mi_fast.runtime.graph_proof import replay_fault
from mi_fast.runtime.graphs import Graphed
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.engine import WEIGHT, Engine
from mi_fast.training.fused_step import FusedStep
from mi_fast.training.recovery import recovering

_ALIGNMENT = 64  # Elements. Matrix products need aligned addresses.
_COMPARED_VALUES = 1 << 22  # Of each flat, when a graph is checked. Whole copies would raise the peak of memory.


def _round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


class _Layout:
    """Where each parameter of a group lies in its flat. Each rank's partition starts at an aligned place too."""

    def __init__(self, shapes: Mapping[str, torch.Size], ranks: int) -> None:
        self.shapes = shapes
        self.starts: dict[str, int] = {}
        end = 0
        for name, shape in shapes.items():
            self.starts[name] = end
            end += _round_up(shape.numel(), _ALIGNMENT)
        self.size = _round_up(end, _ALIGNMENT * ranks)

    def views(self, flat: Tensor) -> Iterator[tuple[str, Tensor]]:
        for name, shape in self.shapes.items():
            yield name, flat.data.narrow(0, self.starts[name], shape.numel()).view(shape)

    def fill(self, shard: Tensor, first: int, tensors: Mapping[str, Tensor]) -> None:
        """Copies into `shard` the part of the flat that starts at `first`, without building the flat."""
        for name, shape in self.shapes.items():
            start = self.starts[name]
            low = max(start, first)
            high = min(start + shape.numel(), first + len(shard))
            if low < high:
                shard[low - first : high - first] = tensors[name].flatten()[low - start : high - start]


class _HandOver(torch.autograd.Function):
    """A stand-in loss whose gradients are given, with the loss scale already in them."""

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *flats: Tensor) -> Tensor:
        ctx.gradients = gradients
        return gradients[0].new_zeros((), dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(gradient.view_as(gradient) for gradient in ctx.gradients)  # A new view becomes .grad uncopied.


class _Flats(nn.Module):
    def __init__(self, flats: Iterable[Tensor]) -> None:
        super().__init__()
        self.flats = nn.ParameterList(flats)

    def forward(self, gradients: list[Tensor]) -> Tensor:
        return _HandOver.apply(gradients, *self.flats)


def _chooses_fused_step(plan: DeepSpeedPlan) -> bool:
    """Says so if a setting is all that stands in its way."""
    if plan.stage not in (1, 2) or plan.offloads:
        return False
    obstacle = plan.obstacle_to_fused_step()
    if obstacle:
        say(f"{plan.path} sets {obstacle}, so each step ends with DeepSpeed's own, slower update.")
    return obstacle is None


class FlatEngine(Engine):
    """`graph_limit` is the most shapes of micro-batch that get a CUDA graph."""

    def __init__(
        self, trainee: Trainee, config: TrainConfig, plan: DeepSpeedPlan, ranks: Ranks, graph_limit: int = 0
    ) -> None:
        super().__init__(trainee, config, plan, ranks)
        decayed = {name: shape for name, shape in self.shapes.items() if len(shape) > 1}
        undecayed = {name: shape for name, shape in self.shapes.items() if len(shape) <= 1}
        self._layouts = [_Layout(shapes, ranks.count) for shapes in (decayed, undecayed) if shapes]
        empty = next(iter(self.trained.values())).data.new_empty(0)
        for parameter in self.trained.values():
            parameter.data = empty  # Frees their memory for the flats. `prime` writes the values.

        module = _Flats(empty.new_zeros(layout.size) for layout in self._layouts)
        self._flats = list(module.flats)
        fuses = _chooses_fused_step(plan)
        extra = {"gradient_clipping": 0.0} if fuses else {}  # The fused step clips by itself.
        self._initialize(module, groups=[[flat] for flat in self._flats], extra=extra)
        for name, view in self._views(self._flats):  # Only now: DeepSpeed has moved the flats into its own buffers.
            self.trained[name].data = view

        self._gradients = [empty.new_zeros(layout.size) for layout in self._layouts]
        self._gradient_views = dict(self._views(self._gradients))
        self._sums: list[Tensor] = []  # In fp32, once a step has several micro-batches.
        self._weight = torch.zeros((), device=ranks.device)  # Of the loss. On the device, where a graph can read it.
        self._fused_step = None
        if fuses:
            self._fused_step = FusedStep(
                self.engine, self.optimizer, self._gradients, self._scaler, config.clip_norm, ranks
            )
        self.graphs = Graphed(self._micro_step, graph_limit, capture_at_once=True) if graph_limit else None

    def _views(self, flats: Iterable[Tensor]) -> Iterator[tuple[str, Tensor]]:
        for layout, flat in zip(self._layouts, flats):
            yield from layout.views(flat)

    def _micro_step(self, batch: Batch) -> Tensor:
        """Leaves the batch's gradient in `_gradients`."""
        parameters = [self.trained[name] for name in self._gradient_views]
        with tuning_convolutions(self.graphs is not None):  # Graphs come with a few bucketed shapes.
            loss = self.trainee.loss(self.model, batch)
            write_gradients(loss * self._weight, parameters, list(self._gradient_views.values()))
        return loss.detach()

    def try_out(self, batch: Batch) -> None:
        self._micro_step(batch)

    def graph_fault(self, batch: Batch) -> str | None:
        """What is wrong with a pass over `batch` from a graph, if anything. Changes nothing."""

        def loss_and_gradient(batch: Batch) -> list[Tensor]:
            for gradient in self._gradients:
                gradient.fill_(math.nan)  # A graph that writes no gradient must not pass with the plain pass's.
            loss = self._micro_step(batch)
            strides = [len(gradient) // _COMPARED_VALUES + 1 for gradient in self._gradients]
            return [loss, *(gradient[::stride].clone() for gradient, stride in zip(self._gradients, strides))]

        self._weight.fill_(1)
        graphed = Graphed(loss_and_gradient, limit=1)
        try:
            return replay_fault(graphed, batch)
        finally:
            graphed.clear()
            for gradient in self._gradients:
                gradient.zero_()  # No pass writes the gaps between the parameters.

    def _accumulate(self, batches: Sequence[Batch], weight: float) -> Tensor:
        """Leaves the gradient of `weight` x the summed loss in `_gradients`, and returns that sum."""
        self._weight.fill_(weight * self.loss_scale)
        run: Callable[[Batch], Tensor] = self.graphs or self._micro_step
        loss = torch.zeros((), device=self.ranks.device)
        if not batches:
            for gradient in self._gradients:
                gradient.zero_()
        for index, batch in enumerate(batches):
            loss += run(batch)
            if len(batches) > 1:
                self._add_micro_batch(is_first=index == 0, is_last=index == len(batches) - 1)
        return loss

    def _add_micro_batch(self, is_first: bool, is_last: bool) -> None:
        """Sums in fp32, and rounds only the step's total back into `_gradients`."""
        if not self._sums:
            self._sums = [torch.empty_like(gradient, dtype=torch.float32) for gradient in self._gradients]
        for total, gradient in zip(self._sums, self._gradients):
            if is_first:
                total.copy_(gradient)
            elif is_last:
                torch.add(total, gradient, out=gradient)
            else:
                total.add_(gradient)

    def _backward(
        self, batches: Sequence[Batch], most_batches: int, weight: float, filler: Batch, recut: Recut | None = None
    ) -> Tensor:
        loss = recovering(partial(self._accumulate, weight=weight), batches, recut, self.graphs)
        if self._fused_step is None:  # The fused step reads `_gradients` itself.
            self.engine.backward(self.engine(self._gradients))
        return loss

    def step(
        self, batches: Sequence[Batch], most_batches: int, tokens: int, filler: Batch, recut: Recut | None = None
    ) -> Tensor:
        if self._fused_step is None:  # DeepSpeed averages the ranks, where the fused step adds them.
            loss = self._backward(batches, most_batches, self.ranks.count / tokens, filler, recut)
            return self._take_deepspeeds_step(loss, tokens)
        own_loss = self._backward(batches, most_batches, 1 / tokens, filler, recut)
        loss, norm, skipped = self._fused_step(own_loss)
        return torch.stack([loss / tokens, norm, skipped.float()])

    def release_memory(self) -> None:
        if self.graphs:
            self.graphs.release()

    def _shards(self, key: str) -> list[Tensor]:
        masters = [group["params"][0] for group in self.optimizer.param_groups]
        return [master.data if key == WEIGHT else self.optimizer.state[master][key] for master in masters]

    def _read(self, key: str) -> Iterator[tuple[str, Tensor]]:
        for layout, shard in zip(self._layouts, self._shards(key)):
            # A copy of the moments would make saving, not the step, the peak of a CPU's memory.
            is_at_hand = key != WEIGHT and shard.is_cpu and self.ranks.count == 1
            whole = shard if is_at_hand else self._gathered(shard, layout.size)
            yield from layout.views(whole)

    def _write(self, key: str, tensors: Mapping[str, Tensor] | None) -> None:
        for layout, shard, flat in zip(self._layouts, self._shards(key), self._flats):
            shard.zero_()
            if tensors is not None:
                layout.fill(shard, self._first_owned(len(shard)), tensors)
                if key == WEIGHT:
                    layout.fill(flat.data, 0, tensors)
