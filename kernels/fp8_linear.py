"""A linear layer whose three products take 8-bit floats: e4m3 for inputs and weights, e5m2 for gradients.

Each tensor is scaled so that its largest magnitude fills the format. A CPU rounds alike and multiplies in fp32.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels import backend, internals
from mi_fast.kernels.checks import at_least_fp32, expect

ALIGNMENT = 16
MIN_CAPABILITY = (8, 9)
MIN_MAGNITUDE = 1e-30  # Keeps the scale of an all-zero tensor a normal fp32 number.


def fp8_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. x: [N, K]; weight: [O, K]; bias: [O]. K and O are multiples of 16; N is free."""
    expect("x", x, (None, None))
    expect("weight", weight, (None, x.shape[1]), x.dtype)
    if bias is not None:
        expect("bias", bias, (len(weight),), x.dtype)
    if any(size % ALIGNMENT for size in weight.shape):
        raise ValueError(f"FP8 needs widths that are multiples of {ALIGNMENT}, not {list(weight.shape)}")
    if x.is_cuda and (capability := torch.cuda.get_device_capability(x.device)) < MIN_CAPABILITY:
        raise RuntimeError(
            f"FP8 needs a GPU of compute capability 8.9 or later, such as an H100; "
            f"{torch.cuda.get_device_name(x.device)} has {capability[0]}.{capability[1]}"
        )
    if len(x) == 0:
        return F.linear(x, weight, bias)
    # Rows are the inner dimension of the weight's gradient, so they must be aligned too.
    missing_rows = -len(x) % ALIGNMENT
    if missing_rows:
        padded = F.pad(x, (0, 0, 0, missing_rows))
        return _Fp8Linear.apply(padded, weight, bias)[: len(x)]
    return _Fp8Linear.apply(x, weight, bias)


def quantize(matrix: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The rounded matrix, its transpose (both row-major), and the fp32 scale that restores them."""
    limit = torch.finfo(dtype).max
    scale = matrix.abs().amax().float().clamp(min=MIN_MAGNITUDE) / limit
    rounded = (matrix.to(at_least_fp32(matrix.dtype)) / scale).clamp(-limit, limit).to(dtype)
    return rounded.contiguous(), rounded.T.contiguous(), scale


def _product(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """a @ b.T + bias, for row-major a and b: the only layout that FP8 tensor cores take."""
    if a.is_cuda:
        if bias is not None and dtype == torch.float32:  # cuBLASLt adds a bias only to 16-bit outputs.
            return internals.scaled_product(a, b.T, a_scale, b_scale, bias=None, out_dtype=dtype) + bias
        return internals.scaled_product(a, b.T, a_scale, b_scale, bias=bias, out_dtype=dtype)
    wide = at_least_fp32(dtype)
    out = a.to(wide) @ b.to(wide).T * a_scale * b_scale
    if bias is not None:
        out = out + bias
    return out.to(dtype)


class _Fp8Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.quantize = backend.plain("fp8_linear", x.device, quantize)
        x8, x8_transposed, x_scale = ctx.quantize(x.detach(), torch.float8_e4m3fn)
        weight8, weight8_transposed, weight_scale = ctx.quantize(weight.detach(), torch.float8_e4m3fn)
        ctx.save_for_backward(x8_transposed, x_scale, weight8_transposed, weight_scale)
        return _product(x8, x_scale, weight8, weight_scale, bias, x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        x8_transposed, x_scale, weight8_transposed, weight_scale = ctx.saved_tensors
        dout8, dout8_transposed, dout_scale = ctx.quantize(dout.contiguous(), torch.float8_e5m2)
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad
        dx = dweight = dbias = None
        if wants_x:
            dx = _product(dout8, dout_scale, weight8_transposed, weight_scale, bias=None, dtype=dout.dtype)
        if wants_weight:
            dweight = _product(dout8_transposed, dout_scale, x8_transposed, x_scale, bias=None, dtype=dout.dtype)
        if wants_bias:
            dbias = dout.sum(0)
        return dx, dweight, dbias
