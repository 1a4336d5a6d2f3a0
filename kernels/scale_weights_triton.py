# mypy: disable-error-code="no-untyped-def"
"""Scales all weights of one shape in one launch, and gives both gradients in one more.

The kernels take tuples of pointers. A table of addresses in memory would need a copy from the host in every pass,
which a CUDA graph cannot hold. A weight is seen as [rows, length], and row r takes scale r % groups.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.gradients import new_gradient
from mi_fast.kernels.launch import check_dtype
from mi_fast.kernels.rows_triton import column_sums, load_fp32

MOST_WEIGHTS = 64  # In one launch, whose arguments must fit 4 KB.
TILE = 2048
MOST_TILE_LENGTH = 256


@triton.jit
def _own(ptrs):
    """This program's entry. A tuple takes only constant indices."""
    ptr = ptrs[0]
    for index in tl.static_range(1, len(ptrs)):
        ptr = tl.where(tl.program_id(1) == index, ptrs[index], ptr)
    return ptr


@triton.jit
def _cells(row, first, rows, length, BLOCK_LENGTH: tl.constexpr):
    column = first + tl.arange(0, BLOCK_LENGTH)[None, :]
    return row[:, None] * length + column, (row < rows)[:, None] & (column < length)


# fmt: off
@triton.jit(do_not_specialize=["rows", "groups"])
def scale_weights_forward(
    weight_ptrs, scale_ptrs, out_ptrs, rows, groups, length, BLOCK_ROWS: tl.constexpr, BLOCK_LENGTH: tl.constexpr
):
    # fmt: on
    weight_ptr = _own(weight_ptrs)
    out_ptr = _own(out_ptrs)
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    scale = tl.load(_own(scale_ptrs) + row % groups).to(tl.float32)[:, None]
    for first in range(0, length, BLOCK_LENGTH):
        cells, mask = _cells(row, first, rows, length, BLOCK_LENGTH)
        tl.store(out_ptr + cells, load_fp32(weight_ptr + cells, mask) * scale, mask=mask)


# fmt: off
@triton.jit(do_not_specialize=["rows", "groups"])
def scale_weights_backward(
    dout_ptrs, weight_ptrs, scale_ptrs, dweight_ptrs, row_sums_ptr, rows, groups, length,
    BLOCK_ROWS: tl.constexpr, BLOCK_LENGTH: tl.constexpr,
):
    # fmt: on
    dout_ptr = _own(dout_ptrs)
    weight_ptr = _own(weight_ptrs)
    dweight_ptr = _own(dweight_ptrs)
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    scale = tl.load(_own(scale_ptrs) + row % groups).to(tl.float32)[:, None]
    dscale = tl.zeros([BLOCK_ROWS, BLOCK_LENGTH], tl.float32)
    for first in range(0, length, BLOCK_LENGTH):
        cells, mask = _cells(row, first, rows, length, BLOCK_LENGTH)
        dout = load_fp32(dout_ptr + cells, mask)
        dscale += dout * load_fp32(weight_ptr + cells, mask)
        tl.store(dweight_ptr + cells, dout * scale, mask=mask)
    tl.store(row_sums_ptr + tl.program_id(1) * rows + row, tl.sum(dscale, 1), mask=row < rows)


def scale_by_shape(weights: Sequence[Tensor], scales: Sequence[Tensor]) -> list[Tensor]:
    by_shape = defaultdict(list)
    for index, weight in enumerate(weights):
        check_dtype("scale_weights", weight)
        by_shape[weight.shape, weight.dtype].append(index)
    scaled: dict[int, Tensor] = {}
    for alike in by_shape.values():
        for first in range(0, len(alike), MOST_WEIGHTS):
            indices = alike[first : first + MOST_WEIGHTS]
            tensors = [weights[index] for index in indices] + [scales[index] for index in indices]
            scaled.update(zip(indices, _ScaleWeights.apply(*(tensor.contiguous() for tensor in tensors))))
    return [scaled[index] for index in range(len(weights))]


def _halves(tensors: tuple[Tensor, ...]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    count = len(tensors) // 2
    return tensors[:count], tensors[count:]


def _plan(weights: Sequence[Tensor]) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid, and the kernels' sizes."""
    rows = weights[0].shape[:-1].numel()
    groups, length = weights[0].shape[-2:]
    block_length = min(triton.next_power_of_2(length), MOST_TILE_LENGTH)
    block_rows = TILE // block_length
    sizes = {"rows": rows, "groups": groups, "length": length, "BLOCK_ROWS": block_rows, "BLOCK_LENGTH": block_length}
    return (triton.cdiv(rows, block_rows), len(weights)), sizes


class _ScaleWeights(torch.autograd.Function):
    """Takes weights of one shape, then their scales."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        weights, scales = _halves(tensors)
        outs = tuple(map(torch.empty_like, weights))
        grid, sizes = _plan(weights)
        scale_weights_forward[grid](weights, scales, outs, **sizes)
        ctx.save_for_backward(*tensors)
        return outs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *douts: Tensor) -> tuple[Tensor, ...]:
        weights, scales = _halves(ctx.saved_tensors)
        grid, sizes = _plan(weights)
        dweights = tuple(map(new_gradient, weights))
        dtype = weights[0].dtype
        repeats = sizes["rows"] // sizes["groups"]  # The rows that share one scale.
        shape = len(weights), repeats, sizes["groups"]
        row_sums = weights[0].new_empty(shape, dtype=dtype if repeats == 1 else torch.float32)
        douts = tuple(dout.contiguous() for dout in douts)
        scale_weights_backward[grid](douts, weights, scales, dweights, row_sums, **sizes)
        dscales = row_sums[:, 0] if repeats == 1 else column_sums(row_sums, dtype)
        return *dweights, *dscales
