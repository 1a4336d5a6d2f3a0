"""residual_norm on a CPU. The dropout mask is a hash of a seed, so it is neither drawn ahead nor stored."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.gradients import new_gradient
from mi_fast.kernels.native import array, dense, extension

SEED_LIMIT = 1 << 62


def _pair(weight: Tensor | None, bias: Tensor | None) -> tuple[Any, Any] | None:
    return None if weight is None else (dense(weight), dense(bias))


class ResidualNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        branch: Tensor,
        residual: Tensor | None,
        inner_weight: Tensor | None,
        inner_bias: Tensor | None,
        outer_weight: Tensor,
        outer_bias: Tensor,
        dropout: float,
        eps: float,
    ) -> tuple[Tensor, Tensor]:
        ctx.eps = eps
        ctx.dropout = dropout
        ctx.seed = int(torch.randint(SEED_LIMIT, ())) if dropout else 0
        stream = branch.new_empty(branch.shape)
        normed = branch.new_empty(branch.shape)
        extension().residual_norm(
            dense(branch),
            _pair(inner_weight, inner_bias),
            _pair(outer_weight, outer_bias),
            eps,
            dropout,
            ctx.seed,
            dense(residual),
            array(stream),
            array(normed),
        )
        # Without an inner norm, the backward pass needs only the branch's shape.
        kept_branch = stream if inner_weight is None else branch
        ctx.save_for_backward(kept_branch, stream, inner_weight, inner_bias, outer_weight, outer_bias)
        ctx.set_materialize_grads(False)
        return stream, normed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dstream: Tensor | None, dnormed: Tensor | None) -> tuple[Tensor | None, ...]:
        branch, stream, *parameters = ctx.saved_tensors
        inner = parameters[:2]
        outer = parameters[2:]
        _, wants_residual, *_ = ctx.needs_input_grad
        dbranch = stream.new_empty(stream.shape)
        dresidual = stream.new_empty(stream.shape) if wants_residual else None
        dinner = [None if parameter is None else new_gradient(parameter) for parameter in inner]
        douter = [new_gradient(parameter) for parameter in outer]
        extension().residual_norm_backward(
            dense(branch),
            _pair(*inner),
            _pair(*outer),
            ctx.eps,
            ctx.dropout,
            ctx.seed,
            dense(stream),
            dense(dstream),
            dense(torch.zeros_like(stream) if dnormed is None else dnormed),
            array(dbranch),
            array(dresidual),
            _pair(*dinner),
            _pair(*douter),
        )
        return dbranch, dresidual, *dinner, *douter, None, None
