# mypy: disable-error-code="no-untyped-def"
"""Parts of the kernels that hold whole rows of an [N, C] tensor in registers.

A backward kernel runs a fixed number of programs. Each takes every n-th tile and keeps its own column sums, which
`column_sums` then adds up: parameter gradients need no atomics and no second pass, and are the same in every run.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from mi_fast.kernels.launch import check_dtype, processors

MAX_WIDTH = 8192
MIN_TILE = 2048
ELEMENTS_PER_WARP = 256  # One 16-byte load for each thread, in bf16.
MAX_WARPS = 16  # More would leave each thread only 64 registers.
WARPS_PER_PROCESSOR = 32
SUM_ROWS = 256
SUM_COLUMNS = 16  # Narrow, so that even one vector of 1,024 sums spreads over half of a GPU.


@dataclass(frozen=True)
class Tiling:
    tiles: int  # A forward kernel runs one program for each.
    summing_programs: int  # The programs of a backward kernel.
    settings: dict[str, int]  # Keyword arguments for either.

    @classmethod
    def of(cls, op_name: str, x: Tensor) -> "Tiling":
        check_dtype(op_name, x)
        rows, width = x.shape
        if width > MAX_WIDTH:
            raise ValueError(f"{op_name}: the Triton kernel takes rows of up to {MAX_WIDTH} values, not {width}")
        block = max(triton.next_power_of_2(width), 16)
        block_rows = max(MIN_TILE // block, 1)
        warps = min(block_rows * block // ELEMENTS_PER_WARP, MAX_WARPS)
        tiles = triton.cdiv(rows, block_rows)
        programs = min(tiles, processors(x.device) * WARPS_PER_PROCESSOR // warps)
        settings = {"C": width, "BLOCK_ROWS": block_rows, "BLOCK_C": block, "num_warps": warps}
        return cls(tiles=tiles, summing_programs=programs, settings=settings)

    def new_sums(self, count: int, device: torch.device) -> Tensor:
        """Room for `count` column sums from each program."""
        return torch.empty(count, self.summing_programs, self.settings["C"], dtype=torch.float32, device=device)


@triton.jit(do_not_specialize=["rows"])
def sum_rows(x_ptr, out_ptr, rows, width, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr):
    matrix = tl.program_id(1).to(tl.int64)
    column = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    total = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    for first in range(0, rows, BLOCK_ROWS):
        row = first + tl.arange(0, BLOCK_ROWS)[:, None]
        mask = (row < rows) & (column < width)[None, :]
        total += load_fp32(x_ptr + (matrix * rows + row) * width + column[None, :], mask)
    tl.store(out_ptr + matrix * width + column, tl.sum(total, 0), mask=column < width)


def column_sums(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Contiguous [count, rows, C] to [count, C], for up to a few thousand rows. Torch would take three launches."""
    count, rows, width = matrices.shape
    out = matrices.new_empty(count, width, dtype=dtype)
    sum_rows[triton.cdiv(width, SUM_COLUMNS), count](
        matrices, out, rows=rows, width=width, BLOCK_ROWS=SUM_ROWS, BLOCK_C=SUM_COLUMNS, num_warps=8
    )
    return out


@triton.jit
def tile_of(index, rows, C: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr):
    """A tile's row numbers [BLOCK_ROWS], the offsets of its elements, and which of them exist."""
    row = index * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    column = tl.arange(0, BLOCK_C)[None, :]
    return row, row.to(tl.int64)[:, None] * C + column, (row < rows)[:, None] & (column < C)


@triton.jit
def load_fp32(ptrs, mask):
    return tl.load(ptrs, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def load_vector(ptr, mask):
    """A [C] vector in every row. Loaded at the tile's shape, it needs no change of layout through shared memory."""
    return load_fp32(ptr + tl.broadcast_to(tl.arange(0, mask.shape[1])[None, :], mask.shape), mask)


@triton.jit
def store_sums(sums_ptr, slot, tile, C: tl.constexpr, BLOCK_C: tl.constexpr):
    column = tl.arange(0, BLOCK_C)
    tl.store(sums_ptr + (slot * tl.num_programs(0) + tl.program_id(0)) * C + column, tl.sum(tile, 0), mask=column < C)


@triton.jit
def layer_norm(x, weight_ptr, bias_ptr, statistics_ptr, row, rows, mask, eps, C: tl.constexpr):
    """x must be zero outside the mask. Each row's mean and inverse deviation go to statistics [N, 2]."""
    mean = tl.sum(x, 1) / C
    centred = tl.where(mask, x - mean[:, None], 0.0)
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 1) / C + eps)
    tl.store(statistics_ptr + 2 * row, mean, mask=row < rows)
    tl.store(statistics_ptr + 2 * row + 1, inverse_std, mask=row < rows)
    return centred * inverse_std[:, None] * load_vector(weight_ptr, mask) + load_vector(bias_ptr, mask)


@triton.jit
def layer_norm_again(x, weight_ptr, bias_ptr, statistics_ptr, row, rows, mask):
    """What `layer_norm` returned, from the statistics that it stored."""
    centred = x - load_fp32(statistics_ptr + 2 * row, row < rows)[:, None]
    inverse_std = load_fp32(statistics_ptr + 2 * row + 1, row < rows)
    return centred * inverse_std[:, None] * load_vector(weight_ptr, mask) + load_vector(bias_ptr, mask)


@triton.jit
def layer_norm_backward(dout, x, weight_ptr, statistics_ptr, row, rows, mask, C: tl.constexpr):
    """dx, and each element's term of the weight's gradient. Like dout, both are zero outside the mask."""
    inverse_std = load_fp32(statistics_ptr + 2 * row + 1, row < rows)[:, None]
    unit = (x - load_fp32(statistics_ptr + 2 * row, row < rows)[:, None]) * inverse_std
    dunit = dout * load_vector(weight_ptr, mask)
    along_unit = tl.sum(dunit * unit, 1)[:, None] / C
    along_mean = tl.sum(dunit, 1)[:, None] / C
    return tl.where(mask, (dunit - unit * along_unit - along_mean) * inverse_std, 0.0), dout * unit
