"""What follows each of the ResNet's convolutions once its BatchNorm is folded in: bias, residual sum and ReLU."""

from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.checks import expect, tracks_gradients


def conv_epilogue(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
    """relu(x + bias + residual). x, residual and the result: [B, C, H, W], channels-last; bias: [C].

    Where no gradient is tracked, x may be overwritten.
    """
    expect("x", x, (None, None, None, None))
    batch, channels, height, width = x.shape
    expect("bias", bias, (channels,), x.dtype)
    if residual is not None:
        expect("residual", residual, tuple(x.shape), x.dtype)
    rows = _pixel_rows(x)
    residual_rows = None if residual is None else _pixel_rows(residual)
    chosen = backend.choose("conv_epilogue", x.device)
    if chosen == "triton":
        from mi_fast.kernels.conv_epilogue_triton import ConvEpilogue

        out = ConvEpilogue.apply(rows, bias, residual_rows)
    else:
        overwrite = chosen == "reference" and not tracks_gradients(x, bias, residual)
        out = backend.plain("conv_epilogue", x.device, reference)(rows, bias, residual_rows, overwrite)
    return out.view(batch, height, width, channels).permute(0, 3, 1, 2)


def _pixel_rows(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).flatten(0, 2)


def reference(x: Tensor, bias: Tensor, residual: Tensor | None, overwrite: bool) -> Tensor:
    """x, residual: [pixels, C]."""
    out = x.add_(bias) if overwrite else x + bias
    if residual is not None:
        out += residual
    return out.relu_()
