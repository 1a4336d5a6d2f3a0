"""Linear layers and convolutions on a CPU. Both are one product, whose bias, residual and ReLU cost no further pass.

Inputs are [rows, inputs] for a linear layer, and [images, height, width, inputs] for a convolution.
"""

from math import ceil
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.checks import tracks_gradients
from mi_fast.kernels.gradients import new_gradient
from mi_fast.kernels.native import array, dense, extension
from mi_fast.kernels.packed_weights import PackedWeights, pack, pack_backward


def product(
    x: Tensor,
    weight: Tensor | PackedWeights,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    stride: int = 1,
    relu: bool = False,
) -> Tensor:
    if isinstance(weight, Tensor):
        return _Product.apply(x, weight, bias, residual, stride, relu)
    if tracks_gradients(x, bias, residual):
        raise ValueError("packed weights are for inference, and pass no gradient")
    return multiply(x, weight, bias, residual, stride=stride, relu=relu)


def multiply(
    x: Tensor,
    weights: PackedWeights,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    stride: int = 1,
    relu: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    if x.dtype != weights.dtype or x.shape[-1] != weights.shape[-1]:
        raise ValueError(f"the weights take {weights.shape[-1]} values of {weights.dtype}, not {x.dtype} {x.shape}")
    outputs = weights.shape[0]
    count, *picture, _ = x.shape
    out_picture = [ceil(size / stride) for size in picture]
    out = x.new_empty((count, *out_picture, outputs), dtype=out_dtype)
    residual_rows = None if residual is None else dense(residual).reshape(-1, outputs)
    extension().product(
        dense(x),
        _side(weights.shape),
        stride,
        weights.words,
        weights.int8,
        dense(bias),
        residual_rows,
        relu,
        array(out).reshape(-1, outputs),
    )
    return out


def weight_gradient(x: Tensor, weight: Tensor, upstream: Tensor, stride: int) -> Tensor:
    gradient = new_gradient(weight)
    upstream_rows = dense(upstream).reshape(-1, len(weight))
    extension().weight_gradient(dense(x), _side(weight.shape), stride, upstream_rows, array(gradient.flatten(1)))
    return gradient


def input_gradient(x: Tensor, weight: Tensor, upstream: Tensor, stride: int) -> Tensor:
    if stride == 1:
        return multiply(upstream, pack_backward(weight))
    # Only four of a ResNet's convolutions come here.
    channels_first = (0, 3, 1, 2)
    gradient, _, _ = torch.ops.aten.convolution_backward(
        upstream.permute(channels_first),
        x.permute(channels_first),
        weight.permute(channels_first),
        bias_sizes=None,
        stride=[stride, stride],
        padding=[_side(weight.shape) // 2] * 2,
        dilation=[1, 1],
        transposed=False,
        output_padding=[0, 0],
        groups=1,
        output_mask=[True, False, False],
    )
    return gradient.permute(0, 2, 3, 1)


def epilogue_gradients(upstream: Tensor, bias: Tensor | None, relu_output: Tensor | None) -> tuple[Tensor, Tensor]:
    """The gradients of the sum before the ReLU, and of the bias."""
    outputs = upstream.shape[-1]
    bias_gradient = upstream.new_empty(outputs) if bias is None else new_gradient(bias)
    passed = upstream
    relu = None  # For the C++: the ReLU's output, and where to write what passes back through it.
    if relu_output is not None:
        passed = upstream.new_empty(upstream.shape)
        relu = dense(relu_output).reshape(-1, outputs), array(passed).reshape(-1, outputs)
    extension().bias_gradient(dense(upstream).reshape(-1, outputs), relu, array(bias_gradient))
    return passed, bias_gradient


def _side(weight_shape: tuple[int, ...]) -> int:
    return weight_shape[1] if len(weight_shape) == 4 else 1


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, stride: int, relu: bool
    ) -> Tensor:
        out = multiply(x, pack(weight, weight.dtype), bias, residual, stride=stride, relu=relu)
        ctx.stride = stride
        ctx.save_for_backward(x, weight, bias, out if relu else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, relu_output = ctx.saved_tensors
        wants_x, wants_weight, wants_bias, wants_residual, _, _ = ctx.needs_input_grad
        upstream = upstream.contiguous()
        bias_gradient = None
        if wants_bias or relu_output is not None:
            upstream, bias_gradient = epilogue_gradients(upstream, bias if wants_bias else None, relu_output)
        return (
            input_gradient(x, weight, upstream, ctx.stride) if wants_x else None,
            weight_gradient(x, weight, upstream, ctx.stride) if wants_weight else None,
            bias_gradient if wants_bias else None,
            upstream if wants_residual else None,
            None,
            None,
        )
