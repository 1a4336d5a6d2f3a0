"""What follows the ResNet's first convolution: shift, ReLU, and the maximum of 3 x 3 pixels at a stride of 2."""

import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels import backend, resnet_native
from mi_fast.kernels.checks import expect, tracks_gradients
from mi_fast.kernels.conv_epilogue import conv_epilogue


def pool_epilogue(x: Tensor, shift: Tensor) -> Tensor:
    """x: [B, C, H, W], channels-last; shift: [C]. Returns [B, C, ceil(H / 2), ceil(W / 2)], channels-last.

    Among equal pixels, the first one gets the gradient.
    """
    expect("x", x, (None, None, None, None))
    expect("shift", shift, (x.shape[1],), x.dtype)
    chosen = backend.choose("pool_epilogue", x.device, x.dtype)
    if chosen == "native" and not tracks_gradients(x, shift):  # It has no backward pass.
        return resnet_native.pool_epilogue(x.permute(0, 2, 3, 1), shift).permute(0, 3, 1, 2)
    if chosen == "triton":
        from mi_fast.kernels.pool_epilogue_triton import PoolEpilogue

        return PoolEpilogue.apply(x.permute(0, 2, 3, 1), shift).permute(0, 3, 1, 2)
    return reference(x, shift)


def reference(x: Tensor, shift: Tensor) -> Tensor:
    # The maximum commutes with the shift and ReLU, which then touch a quarter of the pixels.
    return conv_epilogue(F.max_pool2d(x, kernel_size=3, stride=2, padding=1), shift)
