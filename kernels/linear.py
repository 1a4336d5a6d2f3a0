"""A linear layer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels import backend
from mi_fast.kernels.checks import expect, tracks_gradients
from mi_fast.kernels.gradients import new_gradient
from mi_fast.kernels.packed_weights import PackedWeights
from mi_fast.kernels.product_native import product


def linear(x: Tensor, weight: Tensor | PackedWeights, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. x: [N, K]; weight: [O, K]; bias: [O]. Packed weights are for inference on a CPU."""
    expect("x", x, (None, weight.shape[1]))
    if isinstance(weight, PackedWeights) or backend.choose("linear", x.device, x.dtype) == "native":
        return product(x, weight, bias)
    if tracks_gradients(weight):
        return _Linear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    """Torch's own products, with the weight's gradient written where the trainer wants it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.linear(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wants_x, _, wants_bias = ctx.needs_input_grad
        dx = dout @ weight if wants_x else None
        dweight = torch.mm(dout.T, x, out=new_gradient(weight))
        dbias = dout.sum(0) if wants_bias else None
        return dx, dweight, dbias
