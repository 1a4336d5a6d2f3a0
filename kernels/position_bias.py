"""OFA's attention bias: the absolute part, which all layers share, plus a layer's relative tables.

`table[index]` would do, but its backward pass scatters a million values into a few rows. Both relative parts are
Toeplitz, so here they are products with one-hot matrices and reshapes, whose gradients are products and sums.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.checks import expect

TEXT_TABLE_ROWS = 511
EXACT_DISTANCE = 128  # Beyond it, text distances share buckets on a logarithmic scale.
FARTHEST_DISTANCE = 1023
IMAGE_TABLE_ROWS = 6892
MAX_GRID = 42
IMAGE_OFFSETS = 2 * MAX_GRID - 1  # Along one axis. The table holds all pairs, then the start token's rows.

# Never evicted, as a CUDA graph may hold their addresses. Sizes are grid sides and powers of two, so they stay few.
_constants: dict[tuple[object, ...], Tensor] = {}


def position_bias(absolute: Tensor, text_table: Tensor, image_table: Tensor | None, grid: int) -> Tensor:
    """absolute and the result: [H, L, L]; text_table: [511, H]; image_table: [6892, H], or None if `grid` is 0.

    The first grid² indices are patches, row by row, and the rest are text positions from 0.
    """
    expect("absolute", absolute, (None, absolute.shape[-1], absolute.shape[-1]))
    heads, side, _ = absolute.shape
    expect("text_table", text_table, (TEXT_TABLE_ROWS, heads))
    patches = grid * grid
    if patches > side:
        raise ValueError(f"a bias of side {side} has no room for {grid} x {grid} patches")
    if grid:
        if image_table is None:
            raise ValueError(f"a grid of {grid} needs an image table")
        expect("image_table", image_table, (IMAGE_TABLE_ROWS, heads))
    words = max(side - patches, 1)
    if backend.choose("position_bias", absolute.device) == "triton":
        from mi_fast.kernels.position_bias_triton import PositionBias

        # While every distance has a row of its own, the table is already laid out by distance.
        by_distance = text_table.T if words - 1 <= EXACT_DISTANCE else _text_by_distance(text_table, words)
        return PositionBias.apply(absolute, by_distance, image_table if grid else None, grid)
    by_offset = image_by_offset(image_table, grid) if grid and image_table is not None else None
    return reference(absolute, _text_by_distance(text_table, words), by_offset)


def image_relative(image_table: Tensor, grid: int) -> Tensor:
    """The relative bias between the patches of a grid: [H, grid², grid²]."""
    expect("image_table", image_table, (IMAGE_TABLE_ROWS, None))
    return _expand_image(image_by_offset(image_table, grid))


def reference(absolute: Tensor, by_distance: Tensor, by_offset: Tensor | None) -> Tensor:
    text = _expand_text(by_distance)
    if by_offset is None:
        return absolute + text
    image = _expand_image(by_offset)
    patches = image.shape[-1]
    words = absolute.shape[-1] - patches
    # Between a patch and a word there is no relative bias.
    patch_rows = F.pad(image, (0, words))
    word_rows = F.pad(text[:, :words, :words], (patches, 0))
    return absolute + torch.cat([patch_rows, word_rows], 1)


def _text_by_distance(table: Tensor, length: int) -> Tensor:
    """[H, 2 * length - 1]: the bias for each query - key, from 1 - length up."""
    reach = 1 << (length - 1).bit_length()  # The next power of two, so that few constants are kept.
    one_hot = _constant(_bucket_one_hot, reach, like=table)
    return table.T @ one_hot[reach - length : reach + length - 1].T


def image_by_offset(table: Tensor, grid: int) -> Tensor:
    """[H, 2 * grid - 1, 2 * grid - 1]: the bias for each (dy, dx) = query - key, from 1 - grid up."""
    if not 1 <= grid <= MAX_GRID:
        raise ValueError(f"the image table serves grids of 1 to {MAX_GRID} patches a side, not {grid}")
    window = slice(MAX_GRID - grid, MAX_GRID + grid - 1)
    all_offsets = table[: IMAGE_OFFSETS**2].unflatten(0, (IMAGE_OFFSETS, IMAGE_OFFSETS))
    return all_offsets[window, window].permute(2, 0, 1)


def _expand_text(by_distance: Tensor) -> Tensor:
    """[H, 2 * length - 1] to [H, length, length], with one distance along each diagonal."""
    heads, distances = by_distance.shape
    length = (distances + 1) // 2
    # Copies of the row lie end to end, each one place too long. Cut into rows of the true width, every row is then
    # shifted one place to the right of the row above.
    one_too_long = F.pad(by_distance.flip(1), (0, 1))
    repeated = one_too_long[:, None].expand(-1, length, -1).flatten(1)
    shifted = repeated[:, : length * distances].view(heads, length, distances)
    return shifted[:, :, length - 1 :]


def _expand_image(by_offset: Tensor) -> Tensor:
    """[H, 2 * grid - 1, 2 * grid - 1] to [H, grid², grid²]."""
    heads, _, offsets = by_offset.shape
    grid = (offsets + 1) // 2
    one_hot = _constant(_offset_one_hot, grid, like=by_offset)
    by_pairs = (one_hot @ by_offset @ one_hot.T).view(heads, grid, grid, grid, grid)  # [H, y, key y, x, key x]
    return by_pairs.transpose(2, 3).reshape(heads, grid * grid, grid * grid)


def text_bucket(distance: Tensor) -> Tensor:
    """The text table's row for each query - key."""
    middle = TEXT_TABLE_ROWS // 2
    share = (distance.abs().double() / EXACT_DISTANCE).log() / math.log(FARTHEST_DISTANCE / EXACT_DISTANCE)
    far = (EXACT_DISTANCE + (share * (middle - EXACT_DISTANCE)).ceil()).clamp(0, middle).long()
    return middle + torch.where(distance.abs() <= EXACT_DISTANCE, distance, distance.sign() * far)


def _bucket_one_hot(reach: int, device: torch.device) -> Tensor:
    """[2 * reach - 1, 511]: the text table's row for each distance."""
    rows = text_bucket(torch.arange(1 - reach, reach, device=device))
    return rows[:, None] == torch.arange(TEXT_TABLE_ROWS, device=device)


def _offset_one_hot(grid: int, device: torch.device) -> Tensor:
    """[grid², 2 * grid - 1]: the offset along one axis for each pair of a query and a key."""
    place = torch.arange(grid, device=device)
    return (place[:, None] - place).view(-1, 1) == torch.arange(1 - grid, grid, device=device)


def _constant(build: Callable[[int, torch.device], Tensor], size: int, like: Tensor) -> Tensor:
    key = build, size, like.device, like.dtype
    if key in _constants:
        return _constants[key]
    with torch.inference_mode(False):  # Autograd could not save an inference tensor in a later training step.
        constant = build(size, like.device).to(like.dtype)
    # A tensor made during capture holds nothing until its graph is replayed, so it must not outlive the call.
    if not (like.is_cuda and torch.cuda.is_current_stream_capturing()):
        _constants[key] = constant
    return constant
