"""A run of bottleneck blocks with a backward pass of its own, so that fused work can cross the blocks' borders.

The product that gives a block's input gradient also adds the shortcut's gradient, applies the previous block's ReLU
and sums that block's shift gradient. So no pass is left over the wide tensors between the blocks. The 3 x 3
convolutions, the shortcuts and the kernels' gradients stay with cuDNN. Images are [B, H, W, C] here.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.bottlenecks import Block, Unit
from mi_fast.kernels.checks import tracks_gradients
from mi_fast.kernels.conv_epilogue_triton import relu_gradient, shift_and_relu
from mi_fast.kernels.internals import tree_flatten, tree_map_only, tree_unflatten
from mi_fast.kernels.launch import check_dtype
from mi_fast.kernels.pointwise_conv_triton import pointwise_conv, pointwise_input_gradient
from mi_fast.kernels.rows_triton import column_sums


class _Inputs(NamedTuple):
    """What each of a block's three convolutions read."""

    narrow: Tensor
    spatial: Tensor
    widen: Tensor


def fused_bottlenecks(x: Tensor, blocks: Sequence[Block]) -> Tensor:
    check_dtype("bottlenecks", x)
    x = x.contiguous()
    blocks = tree_map_only(Tensor, Tensor.contiguous, list(blocks))
    leaves, structure = tree_flatten(blocks)
    if tracks_gradients(x, *(leaf for leaf in leaves if isinstance(leaf, Tensor))):
        return _Bottlenecks.apply(x, structure, *leaves)
    for block in blocks:
        x, _ = _block_forward(x, block)
    return x


def _channels_first(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2)


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1).contiguous()  # No copy: torch keeps the layout that it was given.


def _pixels(image: Tensor) -> Tensor:
    return image.flatten(0, 2)


def _conv(x: Tensor, kernel: Tensor, stride: int) -> Tensor:
    padding = kernel.shape[1] // 2
    return _channels_last(F.conv2d(_channels_first(x), _channels_first(kernel), stride=stride, padding=padding))


def _conv_gradients(dout: Tensor, x: Tensor, kernel: Tensor, stride: int, *, with_input: bool) -> list[Tensor]:
    """The gradient of x, if it is asked for, and that of the kernel."""
    padding = kernel.shape[1] // 2
    dx, dkernel, _ = torch.ops.aten.convolution_backward(
        *map(_channels_first, (dout, x, kernel)),
        bias_sizes=None,
        stride=[stride, stride],
        padding=[padding, padding],
        dilation=[1, 1],
        transposed=False,
        output_padding=[0, 0],
        groups=1,
        output_mask=[with_input, True, False],
    )
    if with_input:
        return [_channels_last(dx), _channels_last(dkernel)]
    return [_channels_last(dkernel)]


def _block_forward(x: Tensor, block: Block) -> tuple[Tensor, _Inputs]:
    narrowed = pointwise_conv(x, *block.narrow, residual=None)
    mixed = _conv(narrowed, block.spatial.kernel, block.stride)
    shift_and_relu(_pixels(mixed), block.spatial.shift, residual=None, out=_pixels(mixed))
    shortcut = x if block.shortcut is None else _conv(x, block.shortcut, block.stride)
    out = pointwise_conv(mixed, *block.widen, residual=shortcut)
    return out, _Inputs(narrow=x, spatial=narrowed, widen=mixed)


def _block_backward(
    dsum: Tensor, dsum_parts: Tensor, block: Block, inputs: _Inputs, *, follows_a_block: bool
) -> tuple[Tensor, Tensor, Block]:
    """From the gradient before this block's last ReLU, and its partial column sums, to those of the block before.

    The third result holds the gradients of the block's weights, with each shift's still in parts.
    """
    (dwiden,) = _conv_gradients(dsum, inputs.widen, block.widen.kernel, stride=1, with_input=False)
    dmixed, dmixed_parts = pointwise_input_gradient(dsum, block.widen.kernel, dshortcut=None, relu_output=inputs.widen)

    dnarrowed, dspatial = _conv_gradients(dmixed, inputs.spatial, block.spatial.kernel, block.stride, with_input=True)
    dnarrowed_parts = relu_gradient(_pixels(dnarrowed), _pixels(inputs.spatial), dx=_pixels(dnarrowed))

    if block.shortcut is None:
        dx_by_shortcut = dsum
        dshortcut = None
    else:
        dx_by_shortcut, dshortcut = _conv_gradients(dsum, inputs.narrow, block.shortcut, block.stride, with_input=True)
    (dnarrow,) = _conv_gradients(dnarrowed, inputs.narrow, block.narrow.kernel, stride=1, with_input=False)
    relu_output = inputs.narrow if follows_a_block else None
    dx, dx_parts = pointwise_input_gradient(dnarrowed, block.narrow.kernel, dx_by_shortcut, relu_output)

    gradients = Block(
        narrow=Unit(dnarrow, dnarrowed_parts),
        spatial=Unit(dspatial, dmixed_parts),
        widen=Unit(dwiden, dsum_parts),
        shortcut=dshortcut,
        stride=block.stride,
    )
    return dx, dx_parts, gradients


def _with_summed_shifts(gradients: list[Block], dtype: torch.dtype) -> list[Block]:
    """Adds up the parts of every shift's gradient, in one go for all that have equally many."""
    units = [unit for block in gradients for unit in (block.narrow, block.spatial, block.widen)]
    by_part_count = defaultdict(list)
    for index, unit in enumerate(units):
        by_part_count[len(unit.shift)].append(index)
    for indices in by_part_count.values():
        parts = [units[index].shift for index in indices]
        (sums,) = column_sums(torch.cat(parts, dim=1)[None], dtype)
        for index, dshift in zip(indices, sums.split([part.shape[1] for part in parts])):
            units[index] = Unit(units[index].kernel, dshift)
    summed = iter(units)
    return [block._replace(narrow=next(summed), spatial=next(summed), widen=next(summed)) for block in gradients]


class _Bottlenecks(torch.autograd.Function):
    """Autograd sees only tensors that are arguments, so the blocks come as their leaves and their structure."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, structure: Any, *leaves: Any) -> Tensor:
        blocks = tree_unflatten(leaves, structure)
        inputs = []
        for block in blocks:
            x, block_inputs = _block_forward(x, block)
            inputs.append(block_inputs)
        ctx.strides = [block.stride for block in blocks]
        weights = [block._replace(stride=None) for block in blocks]  # Only tensors and None can be saved.
        saved, ctx.structure = tree_flatten((x, weights, inputs))
        ctx.save_for_backward(*saved)
        return x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        out, weights, inputs = tree_unflatten(ctx.saved_tensors, ctx.structure)
        dx = torch.empty_like(out)
        parts = relu_gradient(_pixels(dout.contiguous()), _pixels(out), dx=_pixels(dx))
        gradients: list[Block] = []
        for index in reversed(range(len(weights))):
            block = weights[index]._replace(stride=ctx.strides[index])
            dx, parts, block_gradients = _block_backward(dx, parts, block, inputs[index], follows_a_block=index > 0)
            gradients.insert(0, block_gradients)
        leaves, _ = tree_flatten(_with_summed_shifts(gradients, out.dtype))
        return dx, None, *(leaf if isinstance(leaf, Tensor) else None for leaf in leaves)
