"""ZeRO 0 to 2. DeepSpeed sees two flat parameters, with and without weight decay, and one backward pass a step.

Its hooks on OFA-large's thousand tensors would cost more than the model does. With the parameters as views of the
flats, the model's own forward and backward pass is free of DeepSpeed, and can replay from a CUDA graph. A rank may run
any number of micro-batches, even none.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mi_fast.model.ofa import OFA
from mi_fast.runtime.batch import Batch
from mi_fast.runtime.graphs import Graphed
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.engine import WEIGHT, Engine

_ALIGNMENT = 64  # Elements. Matrix products need aligned addresses.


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


class FlatEngine(Engine):
    def __init__(
        self, model: OFA, config: TrainConfig, plan: DeepSpeedPlan, ranks: Ranks, graph_limit: int = 0
    ) -> None:
        super().__init__(model, config, plan, ranks)
        groups = [
            [name for name, shape in self.shapes.items() if (len(shape) > 1) == decayed] for decayed in (True, False)
        ]
        self._groups = [group for group in groups if group]
        self._sizes = [[-(-self.shapes[name].numel() // _ALIGNMENT) * _ALIGNMENT for name in g] for g in self._groups]
        like = next(iter(self.trained.values()))
        self._gradients = [like.new_zeros(sum(sizes)) for sizes in self._sizes]
        module = _Flats(map(torch.zeros_like, self._gradients))
        self._flats = list(module.flats)
        self._initialize(module, [[flat] for flat in self._flats], {})
        for name, view in self._views(self._flats):  # Only now: DeepSpeed has moved the flats into its own buffers.
            self.trained[name].data = view
        self._gradient_views = dict(self._views(self._gradients))
        self._weight = torch.zeros((), device=ranks.device)
        self._sums: list[Tensor] = []
        self.graphs = Graphed(self._micro_step, graph_limit) if graph_limit else None

    def _views(self, flats: Iterable[Tensor]) -> Iterator[tuple[str, Tensor]]:
        for flat, names, sizes in zip(flats, self._groups, self._sizes):
            for name, piece in zip(names, flat.data.split(sizes)):
                yield name, piece[: self.shapes[name].numel()].view(self.shapes[name])

    def _micro_step(self, batch: Batch) -> Tensor:
        """Leaves the batch's gradient in `_gradients`."""
        loss = self.model(batch, self.config.label_smoothing)
        parameters = [self.trained[name] for name in self._gradient_views]
        gradients = torch.autograd.grad(loss * self._weight, parameters, allow_unused=True)
        pairs = list(zip(self._gradient_views.values(), gradients))
        # One tensor with other strides would send the whole list down the slow path, a kernel for each.
        used = [(view, gradient.contiguous()) for view, gradient in pairs if gradient is not None]
        torch._foreach_copy_([view for view, _ in used], [gradient for _, gradient in used])
        if unused := [view for view, gradient in pairs if gradient is None]:
            torch._foreach_zero_(unused)
        return loss.detach()

    def try_out(self, batch: Batch) -> None:
        self._micro_step(batch)

    def _backward(self, batches: Sequence[Batch], most_batches: int, weight: float, filler: Batch) -> Tensor:
        self._weight.fill_(weight * self.loss_scale)
        run: Callable[[Batch], Tensor] = self.graphs or self._micro_step
        loss = torch.zeros((), device=self.ranks.device)
        if len(batches) > 1 and not self._sums:
            self._sums = [torch.empty_like(gradient, dtype=torch.float32) for gradient in self._gradients]
        for index, batch in enumerate(batches):
            loss = loss + run(batch)
            for total, gradient in zip(self._sums if len(batches) > 1 else (), self._gradients):
                if index == 0:
                    total.copy_(gradient)
                elif index < len(batches) - 1:
                    total.add_(gradient)
                else:
                    torch.add(total, gradient, out=gradient)
        if not batches:
            torch._foreach_zero_(self._gradients)
        self.engine.backward(self.engine(self._gradients))
        return loss

    def _shards(self, key: str) -> list[Tensor]:
        masters = [group["params"][0] for group in self.optimizer.param_groups]
        return [master.data if key == WEIGHT else self.optimizer.state[master][key] for master in masters]

    def _read(self, key: str) -> Iterator[tuple[str, Tensor]]:
        return self._views(
            [self._gathered(shard, len(flat)) for shard, flat in zip(self._shards(key), self._gradients)]
        )

    def _write(self, key: str, tensors: Mapping[str, Tensor] | None) -> None:
        wholes = [torch.zeros(len(flat)) for flat in self._gradients]
        for name, view in self._views(wholes) if tensors else ():
            view.copy_(tensors[name])  # type: ignore[index]
        for whole, shard, flat in zip(wholes, self._shards(key), self._flats):
            shard.copy_(self._own_slice(whole, len(shard)))
            if key == WEIGHT:
                flat.data.copy_(whole)
