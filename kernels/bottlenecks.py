"""The ResNet's residual blocks, with BatchNorm folded into each convolution's kernel and shift."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.checks import expect
from mi_fast.kernels.convolution import convolution
from mi_fast.kernels.resnet_native import packed_bottlenecks

Kernel = Any
"""A tensor; in inference on a CPU, packed weights."""


class Unit(NamedTuple):
    kernel: Kernel  # [outputs, side, side, inputs]
    shift: Tensor  # [outputs]


class Block(NamedTuple):
    """out = relu(widen(relu(spatial(relu(narrow(x))))) + shortcut(x))"""

    narrow: Unit  # 1 x 1
    spatial: Unit  # 3 x 3
    widen: Unit  # 1 x 1. Its shift includes the shortcut's.
    shortcut: Kernel | None  # A 1 x 1 kernel, or None for x itself.
    stride: int  # Of `spatial` and `shortcut`.


def bottlenecks(x: Tensor, blocks: Sequence[Block]) -> Tensor:
    """Runs the blocks in turn. x and the result: [B, C, H, W], channels-last."""
    expect("x", x, (None, None, None, None))
    if not blocks:
        raise ValueError("there must be at least one block")
    if not isinstance(blocks[0].narrow.kernel, Tensor):
        return packed_bottlenecks(x.permute(0, 2, 3, 1), blocks).permute(0, 3, 1, 2)
    if backend.choose("bottlenecks", x.device) == "triton":
        from mi_fast.kernels.bottlenecks_triton import fused_bottlenecks

        _check_shapes(x, blocks)
        return fused_bottlenecks(x.permute(0, 2, 3, 1), blocks).permute(0, 3, 1, 2)
    return reference(x, blocks)


def _check_shapes(x: Tensor, blocks: Sequence[Block]) -> None:
    """Torch does this for the reference; a kernel would read out of bounds."""
    inputs = x.shape[1]
    for block in blocks:
        channels = inputs
        for unit, side in ((block.narrow, 1), (block.spatial, 3), (block.widen, 1)):
            expect("a kernel", unit.kernel, (None, side, side, channels), x.dtype)
            channels = len(unit.kernel)
            expect("a shift", unit.shift, (channels,), x.dtype)
        if block.shortcut is not None:
            expect("a shortcut", block.shortcut, (channels, 1, 1, inputs), x.dtype)
        elif channels != inputs or block.stride != 1:
            raise ValueError("a block that changes the image's shape needs a shortcut")
        inputs = channels


def reference(x: Tensor, blocks: Sequence[Block]) -> Tensor:
    for block in blocks:
        branch = convolution(x, block.narrow.kernel, stride=1, shift=block.narrow.shift)
        branch = convolution(branch, block.spatial.kernel, stride=block.stride, shift=block.spatial.shift)
        shortcut = x if block.shortcut is None else convolution(x, block.shortcut, stride=block.stride)
        x = convolution(branch, block.widen.kernel, stride=1, shift=block.widen.shift, residual=shortcut)
    return x
