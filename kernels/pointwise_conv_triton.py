# mypy: disable-error-code="no-untyped-def"
"""A 1 x 1 convolution as a matrix product that also does the elementwise work after it, forward and backward.

At the ResNet's widths these products wait for memory, not for the tensor cores. So a separate pass for the shift,
the residual or the ReLU costs as much as the product itself.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from mi_fast.kernels.rows_triton import load_fp32

# On an H100 at least two programs fit a processor, so that one's epilogue overlaps the other's product. Not tuned.
BLOCK_ROWS = 128
BLOCK_COLUMNS = 128
BLOCK_DEPTH_BYTES = 128
STAGES = 3


@triton.jit
def _own_tile(width, BLOCK_COLUMNS: tl.constexpr):
    """The tile's number down the rows, and its columns. Neighbours share rows, which then come from L2."""
    tiles_across = tl.cdiv(width, BLOCK_COLUMNS)
    across = tl.program_id(0) % tiles_across
    return tl.program_id(0) // tiles_across, across * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)


@triton.jit
def _cells(ptr, down, column, rows, width, BLOCK_ROWS: tl.constexpr):
    """Pointers to a tile of [rows, width], and which of them exist. Only the tile's start needs 64 bits."""
    row = tl.arange(0, BLOCK_ROWS)[:, None]
    start = ptr + down.to(tl.int64) * BLOCK_ROWS * width
    return start + (row * width + column[None, :]), (row < rows - down * BLOCK_ROWS) & (column < width)[None, :]


# fmt: off
@triton.jit
def _product(
    left_ptr, right_ptr, down, column, rows, depth, width, right_depth_stride, right_column_stride,
    BLOCK_ROWS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):
    # fmt: on
    """A tile of [rows, depth] @ [depth, width], in fp32."""
    total = tl.zeros([BLOCK_ROWS, column.shape[0]], tl.float32)
    for first in range(0, depth, BLOCK_DEPTH):
        step = first + tl.arange(0, BLOCK_DEPTH)
        left_ptrs, left_mask = _cells(left_ptr, down, step, rows, depth, BLOCK_ROWS)
        left = tl.load(left_ptrs, mask=left_mask, other=0.0)
        right_cells = step[:, None] * right_depth_stride + column[None, :] * right_column_stride
        right = tl.load(right_ptr + right_cells, mask=(step < depth)[:, None] & (column < width)[None, :], other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")  # Only fp32 inputs heed it.
    return total


# fmt: off
@triton.jit(do_not_specialize=["pixels"])
def pointwise_conv_forward(
    x_ptr, kernel_ptr, shift_ptr, residual_ptr, out_ptr, pixels, inputs, outputs,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):
    # fmt: on
    down, column = _own_tile(outputs, BLOCK_COLUMNS)
    out = _product(x_ptr, kernel_ptr, down, column, pixels, inputs, outputs, 1, inputs, BLOCK_ROWS, BLOCK_DEPTH)
    out += load_fp32(shift_ptr + column, column < outputs)[None, :]
    if residual_ptr is not None:
        out += load_fp32(*_cells(residual_ptr, down, column, pixels, outputs, BLOCK_ROWS))
    out_ptrs, mask = _cells(out_ptr, down, column, pixels, outputs, BLOCK_ROWS)
    tl.store(out_ptrs, tl.where(out < 0, 0.0, out), mask=mask)  # tl.maximum would hide a NaN.


# fmt: off
@triton.jit(do_not_specialize=["pixels"])
def pointwise_conv_backward(
    dout_ptr, kernel_ptr, dshortcut_ptr, x_ptr, dx_ptr, sums_ptr, pixels, inputs, outputs,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):
    # fmt: on
    down, column = _own_tile(inputs, BLOCK_COLUMNS)
    dx = _product(dout_ptr, kernel_ptr, down, column, pixels, outputs, inputs, inputs, 1, BLOCK_ROWS, BLOCK_DEPTH)
    if dshortcut_ptr is not None:
        dx += load_fp32(*_cells(dshortcut_ptr, down, column, pixels, inputs, BLOCK_ROWS))
    dx = dx.to(dx_ptr.dtype.element_ty)  # Already here, so that the rest needs half the registers.
    if x_ptr is not None:
        x_ptrs, mask = _cells(x_ptr, down, column, pixels, inputs, BLOCK_ROWS)
        dx = tl.where(tl.load(x_ptrs, mask=mask, other=0.0) <= 0, tl.zeros_like(dx), dx)
    dx_ptrs, mask = _cells(dx_ptr, down, column, pixels, inputs, BLOCK_ROWS)
    tl.store(dx_ptrs, dx, mask=mask)
    if x_ptr is not None:
        tl.store(sums_ptr + down * inputs + column, tl.sum(dx.to(tl.float32), 0), mask=column < inputs)


def _plan(pixels: int, width: int, like: Tensor, *, is_narrow: bool = False) -> tuple[tuple[int], dict[str, int]]:
    """The grid and the settings for a result of [pixels, width]."""
    is_narrow = is_narrow or width <= BLOCK_COLUMNS // 2
    columns = BLOCK_COLUMNS // 2 if is_narrow else BLOCK_COLUMNS
    settings = {
        "BLOCK_ROWS": BLOCK_ROWS,
        "BLOCK_COLUMNS": columns,
        "BLOCK_DEPTH": BLOCK_DEPTH_BYTES // like.element_size(),
        "num_warps": 4 if is_narrow else 8,
        "num_stages": STAGES,
    }
    return (triton.cdiv(pixels, BLOCK_ROWS) * triton.cdiv(width, columns),), settings


def pointwise_conv(x: Tensor, kernel: Tensor, shift: Tensor, residual: Tensor | None) -> Tensor:
    """relu(conv(x, kernel) + shift + residual). x: [B, H, W, inputs]; kernel: [outputs, 1, 1, inputs]; contiguous."""
    outputs, _, _, inputs = kernel.shape
    pixels = x.shape[:-1].numel()
    out = x.new_empty(*x.shape[:-1], outputs)
    grid, settings = _plan(pixels, outputs, x)
    pointwise_conv_forward[grid](x, kernel, shift, residual, out, pixels, inputs, outputs, **settings)
    return out


def pointwise_input_gradient(
    dout: Tensor, kernel: Tensor, dshortcut: Tensor | None, relu_output: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The gradient of the convolution's input, plus `dshortcut`, which another user of that input gave.

    If the input is a `relu_output`, the gradient is taken back through that ReLU too. The second result, fp32
    [parts, inputs], then sums over its parts to the gradient of the shift before the ReLU. Otherwise it is empty.
    """
    outputs, _, _, inputs = kernel.shape
    pixels = dout.shape[:-1].numel()
    dx = dout.new_empty(*dout.shape[:-1], inputs)
    parts = 0 if relu_output is None else triton.cdiv(pixels, BLOCK_ROWS)
    sums = dout.new_empty(parts, inputs, dtype=torch.float32)
    # Reading a shortcut's gradient takes so many registers that only one program of full width would fit a processor.
    grid, settings = _plan(pixels, inputs, dout, is_narrow=dshortcut is not None)
    pointwise_conv_backward[grid](dout, kernel, dshortcut, relu_output, dx, sums, pixels, inputs, outputs, **settings)
    return dx, sums
