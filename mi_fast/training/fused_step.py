"""The end of a step under ZeRO-1 and -2 with AdamW.

DeepSpeed partitions the optimizer's state and scales the loss. Its own step divides, copies and casts the gradient in
passes of their own. This one takes its place: a reduce-scatter, the norm, one pass of `adamw_update`, an all-gather.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mi_fast.kernels.adamw_update import AdamW, adamw_update, squared_norm
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.engine import clip_divisor
from mi_fast.training.internals import LossScaler, ZeroPartitions


class FusedStep:
    """`gradients` are this rank's whole flats, one for each of the optimizer's groups. They are summed over ranks."""

    def __init__(
        self,
        engine: Any,
        optimizer: torch.optim.Optimizer,
        gradients: Sequence[Tensor],
        scaler: LossScaler | None,
        clip_norm: float,
        ranks: Ranks,
    ) -> None:
        from deepspeed import comm  # Unlike torch's, its collectives show in `comms_logger`.

        self._comm = comm
        self._engine = engine
        self._optimizer = optimizer
        self._gradients = gradients
        self._scaler = scaler
        self._clip_norm = clip_norm
        self._ranks = ranks
        self._zero = ZeroPartitions(engine, ranks.rank)
        self._zero.replace_step(self._step)
        self._loss = torch.zeros((), device=ranks.device)
        self._norm = torch.zeros((), device=ranks.device)
        for master, weights in self._zero.own:
            if weights.dtype == master.dtype:
                master.data = weights  # In fp32 one copy serves as both.

    def __call__(self, loss: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The sum of the ranks' `loss`, the gradient's norm, and whether the step was skipped as not finite."""
        self._loss = loss
        self._engine.step()
        return self._loss, self._norm, ~self._norm.isfinite()

    @torch.no_grad()
    def _step(self) -> None:
        own_gradients = [self._reduce_scatter(gradient) for gradient in self._gradients]
        squares = [squared_norm(gradient) for gradient in own_gradients]
        totals = torch.stack([self._loss, *squares])
        if self._ranks.count > 1:
            self._comm.all_reduce(totals, group=self._zero.process_group)
        loss_scale = self._scaler.scale if self._scaler else 1.0
        self._loss = totals[0]
        self._norm = totals[1:].sum().sqrt() / loss_scale

        self._update(own_gradients, divisor=loss_scale * clip_divisor(self._norm, self._clip_norm))
        if self._ranks.count > 1:
            for whole, own in zip(self._zero.whole_weights, self._zero.own):
                self._comm.all_gather_into_tensor(whole, own.weights, group=self._zero.process_group)
        if self._scaler:  # The scale lives on the host, so fp16 waits for the device here.
            self._scaler.update(overflowed=not self._norm.isfinite())

    def _reduce_scatter(self, gradient: Tensor) -> Tensor:
        """This rank's slice of `gradient`, which then holds the sum over all ranks."""
        ranks = self._ranks
        zero = self._zero
        by_rank = gradient.view(ranks.count, -1)
        own = by_rank[ranks.rank]
        if ranks.count == 1:
            return own
        if gradient.dtype == zero.communication_dtype:
            self._comm.reduce_scatter_tensor(own, gradient, group=zero.process_group)
            return own
        # In buckets, so that no second copy of the whole gradient is needed for the other type.
        columns = max(zero.reduce_bucket_size // ranks.count, 1)
        for bucket in by_rank.split(columns, dim=1):
            converted = bucket.to(zero.communication_dtype).contiguous()
            self._comm.reduce_scatter_tensor(converted[ranks.rank], converted.flatten(), group=zero.process_group)
            bucket[ranks.rank] = converted[ranks.rank]
        return own

    def _update(self, own_gradients: Sequence[Tensor], divisor: Tensor) -> None:
        is_taken = divisor.isfinite()
        for group, own, gradient in zip(self._optimizer.param_groups, self._zero.own, own_gradients, strict=True):
            state = self._state(own.master)
            state["step"] += is_taken
            beta1, beta2 = group["betas"]
            adamw_update(
                master=own.master.data,
                exp_avg=state["exp_avg"],
                exp_avg_sq=state["exp_avg_sq"],
                gradient=gradient,
                weights=None if own.weights.dtype == own.master.dtype else own.weights,
                step=state["step"],
                divisor=divisor,
                settings=AdamW(
                    lr=group["lr"], beta1=beta1, beta2=beta2, eps=group["eps"], weight_decay=group["weight_decay"]
                ),
            )

    def _state(self, master: Tensor) -> dict[str, Tensor]:
        """Where torch's AdamW keeps it and under its names, so that checkpoints are the same with either step."""
        state = self._optimizer.state[master]
        if not state:
            state["step"] = master.new_zeros(())
            state["exp_avg"] = torch.zeros_like(master)
            state["exp_avg_sq"] = torch.zeros_like(master)
        return state
