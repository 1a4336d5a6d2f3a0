"""gelu_norm on a CPU. Only its inputs are kept for the backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.gradients import new_gradient
from mi_fast.kernels.native import array, dense, extension


class GeluNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, x_bias: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        out = x.new_empty(x.shape)
        extension().gelu_norm(dense(x), dense(x_bias), (dense(weight), dense(bias)), eps, array(out))
        ctx.eps = eps
        ctx.save_for_backward(x, x_bias, weight, bias)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, x_bias, weight, bias = ctx.saved_tensors
        dx = x.new_empty(x.shape)
        dx_bias, dweight, dbias = map(new_gradient, (x_bias, weight, bias))
        inputs = dense(x), dense(x_bias), (dense(weight), dense(bias)), ctx.eps
        gradients = array(dx), array(dx_bias), (array(dweight), array(dbias))
        extension().gelu_norm_backward(*inputs, dense(upstream), *gradients)
        return dx, dx_bias, dweight, dbias, None
