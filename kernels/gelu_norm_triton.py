# mypy: disable-error-code="no-untyped-def"
"""Bias, GELU and LayerNorm in one pass each way. The GELU's output is never stored: the backward pass recomputes it."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.rows_triton import (
    Tiling,
    column_sums,
    layer_norm,
    layer_norm_backward,
    load_fp32,
    load_vector,
    store_sums,
    tile_of,
)

SQRT_HALF = tl.constexpr(0.7071067811865476)
NORMAL_PEAK = tl.constexpr(0.3989422804014327)


@triton.jit
def _normal_cdf(z):
    return 0.5 + 0.5 * tl.erf(z * SQRT_HALF)


# fmt: off
@triton.jit(do_not_specialize=["rows"])
def gelu_norm_forward(
    x_ptr, x_bias_ptr, weight_ptr, bias_ptr, out_ptr, statistics_ptr, rows, eps,
    C: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr,
):
    # fmt: on
    row, cells, mask = tile_of(tl.program_id(0), rows, C, BLOCK_ROWS, BLOCK_C)
    z = load_fp32(x_ptr + cells, mask) + load_vector(x_bias_ptr, mask)
    out = layer_norm(z * _normal_cdf(z), weight_ptr, bias_ptr, statistics_ptr, row, rows, mask, eps, C)
    tl.store(out_ptr + cells, out, mask=mask)


# fmt: off
@triton.jit(do_not_specialize=["rows"])
def gelu_norm_backward(
    dout_ptr, x_ptr, x_bias_ptr, weight_ptr, statistics_ptr, dx_ptr, sums_ptr, rows,
    C: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr,
):
    # fmt: on
    dx_bias = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    dweight = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    dbias = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(rows, BLOCK_ROWS), tl.num_programs(0)):
        row, cells, mask = tile_of(index, rows, C, BLOCK_ROWS, BLOCK_C)
        dout = load_fp32(dout_ptr + cells, mask)
        z = load_fp32(x_ptr + cells, mask) + load_vector(x_bias_ptr, mask)
        cdf = _normal_cdf(z)
        slope = cdf + z * NORMAL_PEAK * tl.exp(-0.5 * z * z)
        dgelu, weight_terms = layer_norm_backward(dout, z * cdf, weight_ptr, statistics_ptr, row, rows, mask, C)
        dx = dgelu * slope
        tl.store(dx_ptr + cells, dx, mask=mask)
        dx_bias += dx
        dweight += weight_terms
        dbias += dout
    store_sums(sums_ptr, 0, dx_bias, C, BLOCK_C)
    store_sums(sums_ptr, 1, dweight, C, BLOCK_C)
    store_sums(sums_ptr, 2, dbias, C, BLOCK_C)


class GeluNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, x_bias: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        x, x_bias, weight, bias = (tensor.contiguous() for tensor in (x, x_bias, weight, bias))
        tiling = Tiling.of("gelu_norm", x)
        out = torch.empty_like(x)
        statistics = x.new_empty(len(x), 2, dtype=torch.float32)
        gelu_norm_forward[(tiling.tiles,)](
            x, x_bias, weight, bias, out, statistics, rows=len(x), eps=eps, **tiling.settings
        )
        ctx.tiling = tiling
        ctx.save_for_backward(x, x_bias, weight, statistics)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        x, x_bias, weight, statistics = ctx.saved_tensors
        dx = torch.empty_like(x)
        sums = ctx.tiling.new_sums(count=3, device=x.device)
        gelu_norm_backward[(ctx.tiling.summing_programs,)](
            dout.contiguous(), x, x_bias, weight, statistics, dx, sums, rows=len(x), **ctx.tiling.settings
        )
        dx_bias, dweight, dbias = column_sums(sums, weight.dtype)
        return dx, dx_bias, dweight, dbias, None
