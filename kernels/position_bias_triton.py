# mypy: disable-error-code="no-untyped-def"
"""Adds the relative biases in one pass. Backward, each program sums whole diagonals, so nothing is scattered."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.launch import check_dtype, contiguous

BLOCK_Q, BLOCK_K = 32, 64


@triton.jit
def _head_start(side):
    return tl.program_id(2).to(tl.int64) * side * side


# fmt: off
@triton.jit(do_not_specialize=["distances"])
def position_bias_forward(
    absolute_ptr, by_distance_ptr, by_offset_ptr, out_ptr, side, distances,
    GRID: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):
    # fmt: on
    head = tl.program_id(2)
    i = tl.program_id(1) * BLOCK_Q + tl.arange(0, BLOCK_Q)[:, None]
    j = tl.program_id(0) * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
    cells, mask = _head_start(side) + i * side + j, (i < side) & (j < side)
    out = tl.load(absolute_ptr + cells, mask=mask).to(tl.float32)
    is_text = mask & (i >= GRID * GRID) & (j >= GRID * GRID)
    out += tl.load(by_distance_ptr + head * distances + (distances // 2 + i - j), mask=is_text, other=0.0)
    if by_offset_ptr is not None:
        dy, dx = i // GRID - j // GRID + GRID - 1, i % GRID - j % GRID + GRID - 1
        is_image = (i < GRID * GRID) & (j < GRID * GRID)
        out += tl.load(by_offset_ptr + (head * (2 * GRID - 1) + dy) * (2 * GRID - 1) + dx, mask=is_image, other=0.0)
    tl.store(out_ptr + cells, out, mask=mask)


@triton.jit(do_not_specialize=["side", "patches", "distances"])
def position_bias_backward_text(
    dout_ptr, dby_distance_ptr, side, patches, distances, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr
):
    slot = tl.program_id(0) * BLOCK_K + tl.arange(0, BLOCK_K)
    total = tl.zeros([BLOCK_Q, BLOCK_K], tl.float32)
    for i0 in range(patches, side, BLOCK_Q):
        i = i0 + tl.arange(0, BLOCK_Q)[:, None]
        j = i - (slot - distances // 2)[None, :]
        mask = (i < side) & (j >= patches) & (j < side)
        total += tl.load(dout_ptr + _head_start(side) + i * side + j, mask=mask, other=0.0)
    tl.store(dby_distance_ptr + tl.program_id(2) * distances + slot, tl.sum(total, 0), mask=slot < distances)


@triton.jit(do_not_specialize=["side"])
def position_bias_backward_image(dout_ptr, dby_offset_ptr, side, GRID: tl.constexpr, BLOCK_X: tl.constexpr):
    dy, slot = tl.program_id(0) - (GRID - 1), tl.arange(0, 2 * BLOCK_X)
    x = tl.arange(0, BLOCK_X)[:, None]
    key_x = x - (slot - (GRID - 1))[None, :]
    mask = (x < GRID) & (key_x >= 0) & (key_x < GRID)
    total = tl.zeros([BLOCK_X, 2 * BLOCK_X], tl.float32)
    for y in range(tl.maximum(dy, 0), GRID + tl.minimum(dy, 0)):
        cells = (y * GRID + x) * side + (y - dy) * GRID + key_x
        total += tl.load(dout_ptr + _head_start(side) + cells, mask=mask, other=0.0)
    row = tl.program_id(2) * (2 * GRID - 1) + tl.program_id(0)
    tl.store(dby_offset_ptr + row * (2 * GRID - 1) + slot, tl.sum(total, 0), mask=slot < 2 * GRID - 1)


class PositionBias(torch.autograd.Function):
    """by_distance: [H, 2 * text length - 1] and by_offset: [H, 2 * grid - 1, 2 * grid - 1], both by query - key."""

    @staticmethod
    def forward(ctx: Any, absolute: Tensor, by_distance: Tensor, by_offset: Tensor | None) -> Tensor:
        check_dtype("position_bias", absolute)
        heads, side, _ = absolute.shape
        ctx.grid = 0 if by_offset is None else (by_offset.shape[1] + 1) // 2
        ctx.distances = by_distance.shape[1]
        out = absolute.new_empty(absolute.shape)
        position_bias_forward[triton.cdiv(side, BLOCK_K), triton.cdiv(side, BLOCK_Q), heads](
            *contiguous(absolute, by_distance, by_offset), out, side, ctx.distances, ctx.grid, BLOCK_Q, BLOCK_K
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        dout, grid = dout.contiguous(), ctx.grid
        heads, side, _ = dout.shape
        dby_distance = dout.new_empty(heads, ctx.distances)
        position_bias_backward_text[triton.cdiv(ctx.distances, BLOCK_K), 1, heads](
            dout, dby_distance, side, grid * grid, ctx.distances, BLOCK_Q, BLOCK_K
        )
        if grid == 0:
            return dout, dby_distance, None
        dby_offset = dout.new_empty(heads, 2 * grid - 1, 2 * grid - 1)
        position_bias_backward_image[2 * grid - 1, 1, heads](
            dout, dby_offset, side, grid, triton.next_power_of_2(grid), num_warps=8
        )
        return dout, dby_distance, dby_offset
