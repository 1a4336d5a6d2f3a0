# mypy: disable-error-code="no-untyped-def"
"""Pooling, shift and ReLU in one pass each way, over [B, H, W, C].

The backward pass keeps one byte a result: which of the window's nine pixels won, or that the ReLU stopped it.
Torch's own keeps the whole input and an int64 a result, sixteen times as much.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.rows_triton import Tiling, column_sums, load_fp32, load_vector, store_sums, tile_of

NO_WINNER = tl.constexpr(9)

pool_kernel = triton.jit(do_not_specialize=["rows", "height", "width"])


@triton.jit
def _place(row, height, width):
    """The image, y and x of pixel rows, each as a column."""
    row = row[:, None]
    return (row // (height * width)).to(tl.int64), row // width % height, row % width


@triton.jit
def _pixel(image, y, x, height, width, mask, C: tl.constexpr):
    """The offsets of those pixels' channels, and which of them exist."""
    cells = ((image * height + y) * width + x) * C + tl.arange(0, mask.shape[1])[None, :]
    return cells, mask & (y >= 0) & (y < height) & (x >= 0) & (x < width)


# fmt: off
@pool_kernel
def pool_epilogue_forward(
    x_ptr, shift_ptr, out_ptr, winners_ptr, rows, height, width,
    C: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr,
):
    # fmt: on
    row, cells, mask = tile_of(tl.program_id(0), rows, C, BLOCK_ROWS, BLOCK_C)
    image, y, x = _place(row, (height + 1) // 2, (width + 1) // 2)
    best = tl.full([BLOCK_ROWS, BLOCK_C], float("-inf"), tl.float32)
    winner = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.int32)
    for tap in tl.static_range(9):
        source, exists = _pixel(image, 2 * y - 1 + tap // 3, 2 * x - 1 + tap % 3, height, width, mask, C)
        value = tl.load(x_ptr + source, mask=exists, other=float("-inf")).to(tl.float32)
        wins = (value > best) | (value != value)  # A NaN must not be hidden.
        best = tl.where(wins, value, best)
        winner = tl.where(wins, tap, winner)
    out = best + load_vector(shift_ptr, mask)
    tl.store(out_ptr + cells, tl.where(out < 0, 0.0, out), mask=mask)
    tl.store(winners_ptr + cells, tl.where(out <= 0, NO_WINNER, winner).to(tl.int8), mask=mask)


# fmt: off
@pool_kernel
def pool_epilogue_backward(
    dout_ptr, winners_ptr, dx_ptr, sums_ptr, rows, height, width,
    C: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr,
):
    # fmt: on
    """Each input pixel gathers from the windows that hold it: two along an odd coordinate, one along an even one."""
    out_height = (height + 1) // 2
    out_width = (width + 1) // 2
    dshift = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(rows, BLOCK_ROWS), tl.num_programs(0)):
        row, cells, mask = tile_of(index, rows, C, BLOCK_ROWS, BLOCK_C)
        image, y, x = _place(row, height, width)
        dx = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
        for window in tl.static_range(4):
            out_y = y // 2 + window // 2
            out_x = x // 2 + window % 2
            tap_y = y + 1 - 2 * out_y
            tap_x = x + 1 - 2 * out_x
            source, exists = _pixel(image, out_y, out_x, out_height, out_width, mask, C)
            exists = exists & (tap_y >= 0) & (tap_x >= 0)
            has_won = tl.load(winners_ptr + source, mask=exists, other=NO_WINNER) == 3 * tap_y + tap_x
            dx += tl.where(has_won, load_fp32(dout_ptr + source, exists), 0.0)
        tl.store(dx_ptr + cells, dx, mask=mask)
        dshift += dx
    store_sums(sums_ptr, 0, dshift, C, BLOCK_C)


class PoolEpilogue(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, shift: Tensor) -> Tensor:
        images, height, width, channels = x.shape
        out = x.new_empty(images, (height + 1) // 2, (width + 1) // 2, channels)
        winners = torch.empty_like(out, dtype=torch.int8)
        pixels = out.flatten(0, 2)
        tiling = Tiling.of("pool_epilogue", pixels)
        pool_epilogue_forward[(tiling.tiles,)](
            x.contiguous(), shift.contiguous(), out, winners, len(pixels), height, width, **tiling.settings
        )
        ctx.shape = x.shape
        ctx.save_for_backward(winners)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor, Tensor]:
        (winners,) = ctx.saved_tensors
        _, height, width, _ = ctx.shape
        dx = dout.new_empty(ctx.shape)
        pixels = dx.flatten(0, 2)
        tiling = Tiling.of("pool_epilogue", pixels)
        sums = tiling.new_sums(count=1, device=dx.device)
        pool_epilogue_backward[(tiling.summing_programs,)](
            dout.contiguous(), winners, dx, sums, len(pixels), height, width, **tiling.settings
        )
        (dshift,) = column_sums(sums, dx.dtype)
        return dx, dshift
