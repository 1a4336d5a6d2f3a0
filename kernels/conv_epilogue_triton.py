# mypy: disable-error-code="no-untyped-def"
"""Bias, residual sum and ReLU over [pixels, C] in one pass each way. Only the output is kept for the backward pass."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.launch import contiguous
from mi_fast.kernels.rows_triton import Tiling, column_sums, load_fp32, load_vector, store_sums, tile_of


@triton.jit(do_not_specialize=["rows"])
def conv_epilogue_forward(
    x_ptr, bias_ptr, residual_ptr, out_ptr, rows, C: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr
):
    _, cells, mask = tile_of(tl.program_id(0), rows, C, BLOCK_ROWS, BLOCK_C)
    x = load_fp32(x_ptr + cells, mask) + load_vector(bias_ptr, mask)
    if residual_ptr is not None:
        x += load_fp32(residual_ptr + cells, mask)
    tl.store(out_ptr + cells, tl.where(x < 0, 0.0, x), mask=mask)  # tl.maximum would hide a NaN.


@triton.jit(do_not_specialize=["rows"])
def conv_epilogue_backward(
    dout_ptr, out_ptr, dx_ptr, sums_ptr, rows, C: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr
):
    dbias = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(rows, BLOCK_ROWS), tl.num_programs(0)):
        _, cells, mask = tile_of(index, rows, C, BLOCK_ROWS, BLOCK_C)
        dx = tl.where(load_fp32(out_ptr + cells, mask) <= 0, 0.0, load_fp32(dout_ptr + cells, mask))
        tl.store(dx_ptr + cells, dx, mask=mask)
        dbias += dx
    store_sums(sums_ptr, 0, dbias, C, BLOCK_C)


def shift_and_relu(x: Tensor, bias: Tensor, residual: Tensor | None, out: Tensor) -> None:
    """All are contiguous. `out` may be `x`."""
    tiling = Tiling.of("conv_epilogue", x)
    conv_epilogue_forward[(tiling.tiles,)](x, bias, residual, out, len(x), **tiling.settings)


def relu_gradient(dout: Tensor, out: Tensor, dx: Tensor) -> Tensor:
    """Fills `dx`, which may be `dout`. Returns fp32 [parts, C], whose sum over the parts is the bias's gradient."""
    tiling = Tiling.of("conv_epilogue", out)
    sums = tiling.new_sums(count=1, device=out.device)
    conv_epilogue_backward[(tiling.summing_programs,)](dout, out, dx, sums, len(out), **tiling.settings)
    return sums[0]


class ConvEpilogue(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
        out = x.new_empty(x.shape)
        (residual,) = contiguous(residual)
        shift_and_relu(x.contiguous(), bias.contiguous(), residual, out)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        (out,) = ctx.saved_tensors
        dx = torch.empty_like(out)
        parts = relu_gradient(dout.contiguous(), out, dx)
        (dbias,) = column_sums(parts[None], out.dtype)
        _, _, wants_residual = ctx.needs_input_grad
        dresidual = dx if wants_residual else None
        return dx, dbias, dresidual
