"""Stands in for cuDNN, whose interface is too large to answer in native/. Its workspaces are not counted."""

import warnings

import torch
from torch._prims_common import suggest_memory_format

from tests.null_gpu.counters import library

_aten = torch.library.Library("aten", "IMPL")  # The replacements last as long as this object.


def _layout(images, weight, _backend=None):
    """As cuDNN chooses it."""
    layouts = suggest_memory_format(images), suggest_memory_format(weight)
    return torch.channels_last if torch.channels_last in layouts else torch.contiguous_format


def _result(shape, images, weight):
    """One launch's output."""
    library.null_gpu_launch()
    layout = _layout(images, weight)
    return torch.empty(shape, dtype=images.dtype, device=images.device, memory_format=layout)


def _convolution(images, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
    assert (images.dtype, images.device) == (weight.dtype, weight.device)
    assert images.shape[1] == weight.shape[1] * groups
    assert not transposed and set(dilation) == {1}, "the null GPU lacks this kind of convolution"
    sides = [(images.shape[axis] + 2 * padding[0] - weight.shape[axis]) // stride[0] + 1 for axis in (2, 3)]
    output = _result((len(images), len(weight), *sides), images, weight)
    return output if bias is None else output.add_(bias.view(-1, 1, 1))


def _convolution_backward(output_gradient, images, weight, *options):
    for_images, for_weight, for_bias = options[-1]
    return (
        _result(images.shape, images, weight) if for_images else None,
        _result(weight.shape, images, weight) if for_weight else None,
        output_gradient.sum((0, 2, 3)) if for_bias else None,
    )


def patch(_torch):
    with warnings.catch_warnings(action="ignore"):  # Older versions of torch warn that a kernel is overridden.
        _aten.impl("convolution", _convolution, "CUDA")
        _aten.impl("convolution_backward", _convolution_backward, "CUDA")
    torch._C._conv_determine_backend_memory_format = _layout  # The compiler asks this what to expect.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)
