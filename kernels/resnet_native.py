"""The ResNet's pooling and blocks in inference on a CPU. All the blocks are one call."""

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

from torch import Tensor

from mi_fast.kernels.checks import tracks_gradients
from mi_fast.kernels.native import array, dense, extension
from mi_fast.kernels.packed_weights import PackedWeights

if TYPE_CHECKING:
    from mi_fast.kernels.bottlenecks import Block


def _shrunk(x: Tensor, stride: int, channels: int) -> Tensor:
    count, height, width, _ = x.shape
    return x.new_empty(count, ceil(height / stride), ceil(width / stride), channels)


def pool_epilogue(x: Tensor, shift: Tensor) -> Tensor:
    """x and the result: [B, H, W, C]."""
    out = _shrunk(x, stride=2, channels=len(shift))
    extension().pool_epilogue(dense(x), dense(shift), array(out))
    return out


def _unit(kernel: PackedWeights, shift: Tensor | None = None) -> tuple[Any, ...]:
    return kernel.words, kernel.int8, dense(shift), kernel.shape[0]


def packed_bottlenecks(x: Tensor, blocks: Sequence["Block"]) -> Tensor:
    """x and the result: [B, H, W, C]. The kernels are packed, and are all int8 or all of x's dtype."""
    if tracks_gradients(x):
        raise ValueError("packed weights are for inference, and pass no gradient")
    listed = []
    whole_stride = 1
    for block in blocks:
        shortcut = None if block.shortcut is None else _unit(block.shortcut)
        listed.append((_unit(*block.narrow), _unit(*block.spatial), _unit(*block.widen), shortcut, block.stride))
        whole_stride *= block.stride
    out = _shrunk(x, whole_stride, channels=len(blocks[-1].widen.shift))
    extension().bottlenecks(dense(x), listed, array(out))
    return out
