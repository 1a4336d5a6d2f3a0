# mypy: disable-error-code="no-untyped-def"
"""Adds the relative biases in one pass. Backward, each program sums whole diagonals, so nothing is scattered."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.launch import check_dtype
from mi_fast.kernels.position_bias import IMAGE_OFFSETS, IMAGE_TABLE_ROWS, image_by_offset

BLOCK_Q = 32
BLOCK_K = 64


@triton.jit
def _head_start(side):
    return tl.program_id(2).to(tl.int64) * side * side


# fmt: off
@triton.jit(do_not_specialize=["distances", "head_stride", "distance_stride"])
def position_bias_forward(
    absolute_ptr, by_distance_ptr, by_offset_ptr, out_ptr, side, distances, head_stride, distance_stride,
    GRID: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):
    # fmt: on
    head = tl.program_id(2)
    i = tl.program_id(1) * BLOCK_Q + tl.arange(0, BLOCK_Q)[:, None]
    j = tl.program_id(0) * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
    cells = _head_start(side) + i * side + j
    mask = (i < side) & (j < side)
    out = tl.load(absolute_ptr + cells, mask=mask).to(tl.float32)
    is_text = mask & (i >= GRID * GRID) & (j >= GRID * GRID)
    slot = distances // 2 + i - j
    out += tl.load(by_distance_ptr + head * head_stride + slot * distance_stride, mask=is_text, other=0.0)
    if by_offset_ptr is not None:
        dy = i // GRID - j // GRID + GRID - 1
        dx = i % GRID - j % GRID + GRID - 1
        is_image = (i < GRID * GRID) & (j < GRID * GRID)
        out += tl.load(by_offset_ptr + (head * (2 * GRID - 1) + dy) * (2 * GRID - 1) + dx, mask=is_image, other=0.0)
    tl.store(out_ptr + cells, out, mask=mask)


@triton.jit
def _text_gradient(dout_ptr, dby_distance_ptr, side, patches, distances, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr):
    """Fills BLOCK_K rows of one head in [distances, H]."""
    slot = tl.program_id(0) * BLOCK_K + tl.arange(0, BLOCK_K)
    total = tl.zeros([BLOCK_Q, BLOCK_K], tl.float32)
    for i0 in range(patches, side, BLOCK_Q):
        i = i0 + tl.arange(0, BLOCK_Q)[:, None]
        j = i - (slot - distances // 2)[None, :]
        mask = (i < side) & (j >= patches) & (j < side)
        total += tl.load(dout_ptr + _head_start(side) + i * side + j, mask=mask, other=0.0)
    slots_ptr = dby_distance_ptr + slot * tl.num_programs(2) + tl.program_id(2)
    tl.store(slots_ptr, tl.sum(total, 0), mask=slot < distances)


# fmt: off
@triton.jit
def _image_gradient(
    dout_ptr, dtable_ptr, side, line,
    GRID: tl.constexpr, OFFSETS: tl.constexpr, TABLE_ROWS: tl.constexpr, BLOCK_X: tl.constexpr, BLOCK_DX: tl.constexpr,
):
    # fmt: on
    """Fills the table's rows of one head and one dy, with zeros for offsets that the grid lacks."""
    dy = line - OFFSETS // 2
    dx = tl.arange(0, 2 * BLOCK_X) - (GRID - 1)
    x = tl.arange(0, BLOCK_X)[:, None]
    key_x = x - dx[None, :]
    mask = (x < GRID) & (key_x >= 0) & (key_x < GRID)
    total = tl.zeros([BLOCK_X, 2 * BLOCK_X], tl.float32)
    for y in range(tl.maximum(dy, 0), GRID + tl.minimum(dy, 0)):
        cells = (y * GRID + x) * side + (y - dy) * GRID + key_x
        total += tl.load(dout_ptr + _head_start(side) + cells, mask=mask, other=0.0)

    head_ptr = dtable_ptr + tl.program_id(2)
    heads = tl.num_programs(2)
    middle = line * OFFSETS + OFFSETS // 2
    tl.store(head_ptr + (middle + dx) * heads, tl.sum(total, 0), mask=(dx < GRID) & (middle + dx < TABLE_ROWS))
    any_dx = tl.arange(0, BLOCK_DX) - OFFSETS // 2
    is_absent = (tl.abs(any_dx) >= GRID) & (any_dx <= OFFSETS // 2)
    tl.store(head_ptr + (middle + any_dx) * heads, 0.0, mask=is_absent & (middle + any_dx < TABLE_ROWS))


# fmt: off
@triton.jit(do_not_specialize=["side", "distances"])
def position_bias_backward(
    dout_ptr, dby_distance_ptr, dtable_ptr, side, distances,
    GRID: tl.constexpr, OFFSETS: tl.constexpr, TABLE_ROWS: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_X: tl.constexpr, BLOCK_DX: tl.constexpr,
):
    # fmt: on
    """A head's first programs serve the text. They are too few to fill a GPU, so the image's run beside them."""
    line = tl.program_id(0) - tl.cdiv(distances, BLOCK_K)
    if line < 0:
        _text_gradient(dout_ptr, dby_distance_ptr, side, GRID * GRID, distances, BLOCK_Q, BLOCK_K)
    elif dtable_ptr is not None:
        _image_gradient(dout_ptr, dtable_ptr, side, line, GRID, OFFSETS, TABLE_ROWS, BLOCK_X, BLOCK_DX)


class PositionBias(torch.autograd.Function):
    """by_distance: [H, distances] by query - key, with distance 0 in the middle. It may reach further than the text."""

    @staticmethod
    def forward(ctx: Any, absolute: Tensor, by_distance: Tensor, image_table: Tensor | None, grid: int) -> Tensor:
        check_dtype("position_bias", absolute)
        heads, side, _ = absolute.shape
        ctx.grid = grid
        ctx.distances = by_distance.shape[1]
        # A compact copy, so that the kernel's lookups stay within a few cache lines.
        by_offset = None if image_table is None else image_by_offset(image_table, grid).contiguous()
        out = absolute.new_empty(absolute.shape)
        head_stride, distance_stride = by_distance.stride()
        position_bias_forward[triton.cdiv(side, BLOCK_K), triton.cdiv(side, BLOCK_Q), heads](
            absolute.contiguous(),
            by_distance,
            by_offset,
            out,
            side=side,
            distances=ctx.distances,
            head_stride=head_stride,
            distance_stride=distance_stride,
            GRID=grid,
            BLOCK_Q=BLOCK_Q,
            BLOCK_K=BLOCK_K,
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        dout = dout.contiguous()
        heads, side, _ = dout.shape
        dby_distance = dout.new_empty(ctx.distances, heads)  # The table's own layout.
        programs = triton.cdiv(ctx.distances, BLOCK_K)
        dimage_table = None
        if ctx.grid:
            dimage_table = dout.new_empty(IMAGE_TABLE_ROWS, heads)
            programs += triton.cdiv(IMAGE_TABLE_ROWS, IMAGE_OFFSETS)
        position_bias_backward[programs, 1, heads](
            dout,
            dby_distance,
            dimage_table,
            side,
            ctx.distances,
            GRID=ctx.grid,
            OFFSETS=IMAGE_OFFSETS,
            TABLE_ROWS=IMAGE_TABLE_ROWS,
            BLOCK_Q=BLOCK_Q,
            BLOCK_K=BLOCK_K,
            BLOCK_X=triton.next_power_of_2(max(ctx.grid, 1)),
            BLOCK_DX=triton.next_power_of_2(IMAGE_OFFSETS),
            num_warps=8,
        )
        return dout, dby_distance.T, dimage_table, None
