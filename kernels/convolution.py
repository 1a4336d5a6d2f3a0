"""A convolution of the ResNet, with what follows it once its BatchNorm is folded in."""

import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.checks import expect
from mi_fast.kernels.conv_epilogue import conv_epilogue
from mi_fast.kernels.packed_weights import PackedWeights
from mi_fast.kernels.product_native import product

_CHANNELS_LAST = (0, 2, 3, 1)
_CHANNELS_FIRST = (0, 3, 1, 2)


def convolution(
    x: Tensor, kernel: Tensor | PackedWeights, stride: int, shift: Tensor | None = None, residual: Tensor | None = None
) -> Tensor:
    """relu(x * kernel + shift + residual), or the bare convolution where there is no shift.

    x, residual and the result: [B, C, H, W], channels-last; kernel: [O, side, side, C], with an odd side; shift: [O].
    x is padded with zeros by half the side. Packed kernels are for inference on a CPU.
    """
    expect("x", x, (None, kernel.shape[-1], None, None))
    if shift is None and residual is not None:
        raise ValueError("a residual needs a shift")
    if isinstance(kernel, PackedWeights) or backend.choose("convolution", x.device, x.dtype) == "native":
        shortcut = None if residual is None else residual.permute(_CHANNELS_LAST)
        out = product(x.permute(_CHANNELS_LAST), kernel, shift, shortcut, stride=stride, relu=shift is not None)
        return out.permute(_CHANNELS_FIRST)
    return reference(x, kernel, stride, shift, residual)


def reference(x: Tensor, kernel: Tensor, stride: int, shift: Tensor | None, residual: Tensor | None) -> Tensor:
    out = F.conv2d(x, kernel.permute(_CHANNELS_FIRST), stride=stride, padding=kernel.shape[1] // 2)
    return out if shift is None else conv_epilogue(out, shift, residual)
