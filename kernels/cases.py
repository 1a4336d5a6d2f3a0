"""Calls of each op on generated inputs of any size. `case_sets` chooses the sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil, prod

import torch
from torch import Tensor

from mi_fast.kernels.absorbed_attention import Places, absorbed_attention
from mi_fast.kernels.adamw_update import AdamW, adamw_update
from mi_fast.kernels.attention import BIAS_ALIGNMENT, cross_attention, self_attention
from mi_fast.kernels.batched_product import batched_product
from mi_fast.kernels.bottlenecks import Block, Unit, bottlenecks
from mi_fast.kernels.checks import at_least_fp32
from mi_fast.kernels.conv_epilogue import conv_epilogue
from mi_fast.kernels.convolution import convolution
from mi_fast.kernels.gelu_norm import gelu_norm
from mi_fast.kernels.linear import linear
from mi_fast.kernels.option_logprobs import option_logprobs
from mi_fast.kernels.pool_epilogue import pool_epilogue
from mi_fast.kernels.position_bias import IMAGE_TABLE_ROWS, TEXT_TABLE_ROWS, position_bias
from mi_fast.kernels.residual_norm import residual_norm
from mi_fast.kernels.scale_weights import scale_weights
from mi_fast.kernels.segments import Segments, packed_slots, padded_rows
from mi_fast.kernels.smoothed_loss import smoothed_loss
from mi_fast.kernels.tree_attention import tree_attention

# A random input's seed is its place among the inputs. The upstream gradients' seeds start well past those.
_FIRST_UPSTREAM_SEED = 100


@dataclass(frozen=True)
class Case:
    op: str
    label: str
    call: Callable[..., Tensor | tuple[Tensor, ...]]
    """Takes a random tensor for each of `shapes`, then `indices`."""
    shapes: Sequence[tuple[int, ...]]
    indices: Sequence[Tensor | None] = ()
    differentiable: bool = True
    spacing: float = 0
    """If set, the random values are multiples of it."""
    repeatable: "Case | None" = None
    """For a case with dropout, the same without: only that can be compared between back ends."""
    adjustments: Sequence[Callable[[Tensor], Tensor]] = ()
    """If given, one for each of `shapes`: it turns the random values into the ones to use."""

    def inputs(self, device: torch.device | str, dtype: torch.dtype) -> list[Tensor | None]:
        """The same values on every device and in every dtype."""
        values = [noise(shape, device, dtype, seed, self.spacing) for seed, shape in enumerate(self.shapes)]
        if self.adjustments:
            values = [adjust(value) for adjust, value in zip(self.adjustments, values, strict=True)]
        indices = [None if index is None else index.to(device) for index in self.indices]
        return [*(value.requires_grad_(self.differentiable) for value in values), *indices]

    def outputs(self, inputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        result = self.call(*inputs)
        return result if isinstance(result, tuple) else (result,)

    def upstream(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """A random gradient for each output."""
        return [noise(out.shape, out.device, out.dtype, seed) for seed, out in enumerate(outputs, _FIRST_UPSTREAM_SEED)]

    def run(self, inputs: Sequence[Tensor | None], upstream: Sequence[Tensor] | None = None) -> list[Tensor]:
        """The outputs, then the gradient of each random input."""
        outputs = self.outputs(inputs)
        if not self.differentiable:
            return list(outputs)
        leaves = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
        gradients = torch.autograd.grad(outputs, leaves, upstream or self.upstream(outputs))
        return [*(output.detach() for output in outputs), *gradients]


def noise(
    shape: Sequence[int], device: torch.device | str, dtype: torch.dtype, seed: int, spacing: float = 0
) -> Tensor:
    """Normal values that bfloat16 holds exactly, so that runs in different dtypes start from the same numbers."""
    if torch.device(device).type == "meta":
        return torch.empty(shape, device=device, dtype=dtype)
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    if spacing:
        values = (values / spacing).round() * spacing
    return values.bfloat16().to(device, dtype)


def _integers(end: int, *shape: int) -> Tensor:
    """Random, below `end`, and the same in every run."""
    return torch.randint(end, shape, generator=torch.Generator().manual_seed(end))


def _int32(values: Sequence[int] | None) -> Tensor | None:
    return None if values is None else torch.tensor(values, dtype=torch.int32)


def _starts(lengths: Sequence[int]) -> Tensor:
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)


def aligned(size: int) -> int:
    """Rounds up as a model does for a bias's side and for the vocabulary."""
    return ceil(size / BIAS_ALIGNMENT) * BIAS_ALIGNMENT


def _side(lengths: Sequence[int], offsets: Sequence[int] | None) -> int:
    """The side of a bias that covers every segment."""
    offsets = offsets or [0] * len(lengths)
    reach = max(offset + length for offset, length in zip(offsets, lengths))
    return aligned(max(reach, 1))


def _label(sizes: str, **flags: object) -> str:
    """The sizes, then the name of each flag that is set."""
    return ", ".join([sizes, *(name for name, is_set in flags.items() if is_set)])


def _scale(width: int) -> float:
    return (2 * width) ** -0.5


def self_attention_case(
    lengths: Sequence[int],
    heads: int,
    width: int,
    offsets: Sequence[int] | None = None,
    causal: bool = False,
    padding: int = 0,
) -> Case:
    def call(qkv: Tensor, bias: Tensor, starts: Tensor, offsets: Tensor | None) -> Tensor:
        return self_attention(qkv, bias, Segments(starts, offsets, max(lengths)), _scale(width), causal=causal)

    side = _side(lengths, offsets)
    label = _label(f"{len(lengths)} x {max(lengths)}, {heads} heads of {width}", causal=causal, offsets=offsets)
    shapes = (sum(lengths) + padding, 3, heads, width), (heads, side, side)
    return Case("self_attention", label, call, shapes, indices=(_starts(lengths), _int32(offsets)))


def cross_attention_case(
    query_lengths: Sequence[int],
    key_lengths: Sequence[int],
    heads: int,
    width: int,
    bias_height: int,
    offsets: Sequence[int] | None = None,
    padding: int = 0,
) -> Case:
    def call(
        q: Tensor, kv: Tensor, bias: Tensor, rows: Tensor, q_starts: Tensor, k_starts: Tensor, offsets: Tensor | None
    ) -> Tensor:
        queries = Segments(q_starts, offsets=None, longest=max(query_lengths))
        keys = Segments(k_starts, offsets=offsets, longest=max(key_lengths))
        return cross_attention(q, kv, bias, rows, queries, keys, _scale(width))

    query_rows = sum(query_lengths) + padding
    key_rows = sum(key_lengths) + padding
    sizes = f"{len(key_lengths)} x {max(query_lengths)} x {max(key_lengths)}, {heads} heads of {width}"
    shapes = (query_rows, heads, width), (key_rows, 2, heads, width), (heads, bias_height, _side(key_lengths, offsets))
    bias_rows = _integers(bias_height, query_rows).int()
    indices = bias_rows, _starts(query_lengths), _starts(key_lengths), _int32(offsets)
    return Case("cross_attention", _label(sizes, offsets=offsets), call, shapes, indices)


def absorbed_attention_case(query_lengths: Sequence[int], side: int, heads: int, width: int, padding: int = 0) -> Case:
    """`width` is a head's. Queries are packed, unless all samples have equally many and there is no padding."""
    samples = len(query_lengths)
    used = sum(query_lengths)
    full_width = heads * width

    def call(
        q: Tensor, kv_weight: Tensor, kv_bias: Tensor, states: Tensor, bias: Tensor, rows: Tensor | None, slots: Tensor
    ) -> Tensor:
        places = None if rows is None else Places(rows, slots)
        return absorbed_attention(q, kv_weight, kv_bias, states, bias, places, _scale(width * full_width))[:used]

    queries = Segments(_starts(query_lengths), offsets=None, longest=max(query_lengths))
    rows, _ = padded_rows(queries)
    slots, _ = packed_slots(queries, used + padding)
    is_packed = padding > 0 or len(set(query_lengths)) > 1
    shapes = [
        (used + padding, heads, width),
        (2 * full_width, full_width),
        (2 * full_width,),
        (samples, side, full_width),
        (samples, queries.longest * heads, side),
    ]
    label = _label(f"{samples} x {queries.longest} x {side}, {heads} heads of {width}", packed=is_packed)
    return Case("absorbed_attention", label, call, shapes, indices=(rows.flatten() if is_packed else None, slots))


def tree_attention_case(lengths: Sequence[int], pool_rows: int, heads: int, width: int) -> Case:
    def call(qkv: Tensor, pool: Tensor, bias: Tensor, paths: Tensor) -> Tensor:
        return tree_attention(qkv[:, 0], pool, paths, bias, _scale(width))

    nodes = len(lengths)
    depth = max(lengths)
    is_past_end = torch.arange(depth) >= torch.tensor(lengths)[:, None]
    paths = _integers(pool_rows, nodes, depth).masked_fill(is_past_end, -1)
    shapes = (nodes, 3, heads, width), (pool_rows, 2, heads, width), (heads, depth + 1, depth + 1)
    label = f"{nodes} nodes, depth {depth}, {heads} heads of {width}"
    return Case("tree_attention", label, call, shapes, indices=(paths.int(),), differentiable=False)


def gelu_norm_case(rows: int, width: int) -> Case:
    return Case("gelu_norm", f"{rows} x {width}", gelu_norm, shapes=[(rows, width), (width,), (width,), (width,)])


def residual_norm_case(
    rows: int, width: int, residual: bool = True, inner: bool = True, dropout: float = 0, biased: bool = False
) -> Case:
    def call(branch: Tensor, weight: Tensor, bias: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        optional = iter(rest)
        stream = next(optional) if residual else None
        affine = (next(optional), next(optional)) if inner else None
        return residual_norm(branch, stream, affine, (weight, bias), dropout, branch_bias=next(optional, None))

    label = _label(f"{rows} x {width}", residual=residual, inner=inner, dropout=dropout, biased=biased)
    shapes: list[tuple[int, ...]] = [(rows, width), (width,), (width,)]
    if residual:
        shapes.append((rows, width))
    if inner:
        shapes += [(width,), (width,)]
    if biased:
        shapes.append((width,))
    repeatable = residual_norm_case(rows, width, residual, inner, biased=biased) if dropout else None
    return Case("residual_norm", label, call, shapes, repeatable=repeatable)


def conv_epilogue_case(batch: int, channels: int, side: int, residual: bool) -> Case:
    def call(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
        shortcut = None if residual is None else residual.permute(0, 3, 1, 2)
        return conv_epilogue(x.permute(0, 3, 1, 2), bias, shortcut).permute(0, 2, 3, 1)

    image = batch, side, side, channels
    shapes = [image, (channels,), image] if residual else [image, (channels,)]
    label = _label(f"{batch} x {channels} x {side} x {side}", residual=residual)
    # Sums of such values are exact. Rounded ones could land on either side of the ReLU's kink.
    return Case("conv_epilogue", label, call, shapes, spacing=1 / 16)


def pool_epilogue_case(batch: int, channels: int, height: int, width: int) -> Case:
    def call(x: Tensor, shift: Tensor) -> Tensor:
        return pool_epilogue(x.permute(0, 3, 1, 2), shift).permute(0, 2, 3, 1)

    shapes = (batch, height, width, channels), (channels,)
    return Case("pool_epilogue", f"{batch} x {channels} x {height} x {width}", call, shapes, spacing=1 / 16)


def _two_signs(kernel: Tensor) -> Tensor:
    """Keeps the signs of each output's two largest weights, and zeros the rest."""
    rows = kernel.flatten(1)
    # The ramp breaks ties alike on every device.
    sizes = rows.abs().double() + 1e-9 * torch.arange(rows.shape[1], device=rows.device)
    largest = sizes.topk(2).indices
    return torch.zeros_like(rows).scatter(1, largest, rows.gather(1, largest).sign()).view_as(kernel)


def bottlenecks_case(batch: int, inputs: int, width: int, side: int, stride: int) -> Case:
    """A stage's first block, which has a shortcut of its own, and one more."""

    def call(x: Tensor, shortcut: Tensor, *weights: Tensor) -> Tensor:
        units = [Unit(kernel, shift) for kernel, shift in zip(weights[::2], weights[1::2])]
        first = Block(narrow=units[0], spatial=units[1], widen=units[2], shortcut=shortcut, stride=stride)
        second = Block(narrow=units[3], spatial=units[4], widen=units[5], shortcut=None, stride=1)
        return bottlenecks(x.permute(0, 3, 1, 2), [first, second]).permute(0, 2, 3, 1)

    # Rounded sums could land on either side of a ReLU's kink. These stay small whole numbers, exact in bfloat16, or
    # halves after the 3 x 3 convolution, whose algorithm may not be exact.
    values: list[tuple[tuple[int, ...], Callable[[Tensor], Tensor]]] = [
        ((batch, side, side, inputs), torch.round),
        ((4 * width, 1, 1, inputs), _two_signs),
    ]
    for channels in (inputs, 4 * width):
        values += [
            ((width, 1, 1, channels), _two_signs),
            ((width,), torch.round),
            ((width, 3, 3, width), _two_signs),
            ((width,), lambda shift: shift.round() + 0.5),
            ((4 * width, 1, 1, width), lambda kernel: 2 * _two_signs(kernel)),
            ((4 * width,), torch.round),
        ]
    shapes, adjustments = zip(*values)
    label = f"{batch} x {inputs} x {side} x {side}, width {width}, stride {stride}"
    return Case("bottlenecks", label, call, shapes, adjustments=adjustments)


def scale_weights_case(shapes: Sequence[tuple[int, ...]]) -> Case:
    def call(*tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(scale_weights(tensors[: len(shapes)], tensors[len(shapes) :]))

    largest = max(shapes, key=prod)
    label = f"{len(shapes)} weights of up to {' x '.join(map(str, largest))}"
    scale_shapes = [(shape[-2],) for shape in shapes]
    return Case("scale_weights", label, call, [*shapes, *scale_shapes])


def position_bias_case(heads: int, side: int, grid: int) -> Case:
    def call(absolute: Tensor, text_table: Tensor, image_table: Tensor | None = None) -> Tensor:
        return position_bias(absolute, text_table, image_table, grid)

    shapes: list[tuple[int, ...]] = [(heads, side, side), (TEXT_TABLE_ROWS, heads)]
    if grid:
        shapes.append((IMAGE_TABLE_ROWS, heads))
    return Case("position_bias", f"{heads} heads, side {side}, grid {grid}", call, shapes)


def smoothed_loss_case(rows: int, vocabulary_size: int, smoothing: float) -> Case:
    def call(logits: Tensor, targets: Tensor) -> Tensor:
        return smoothed_loss(logits, targets, vocabulary_size, smoothing)

    targets = _integers(vocabulary_size, rows)
    targets[1::7] = -1  # Padding rows.
    targets[2:3] = vocabulary_size - 1  # The last word before the vocabulary's padding.
    label = f"{rows} x {vocabulary_size}, smoothing {smoothing}"
    return Case("smoothed_loss", label, call, shapes=[(rows, aligned(vocabulary_size))], indices=(targets,))


def option_logprobs_case(nodes: int, edges: int, vocabulary_size: int, width: int) -> Case:
    def call(hidden: Tensor, embedding: Tensor, edge_nodes: Tensor, edge_tokens: Tensor) -> Tensor:
        return option_logprobs(hidden / 8, embedding, vocabulary_size, edge_nodes, edge_tokens)

    label = f"{nodes} nodes, {edges} edges, {vocabulary_size} x {width}"
    shapes = (nodes, width), (aligned(vocabulary_size), width)
    indices = _integers(nodes, edges), _integers(vocabulary_size, edges)
    return Case("option_logprobs", label, call, shapes, indices, differentiable=False)


def adamw_update_case(count: int) -> Case:
    def call(weights: Tensor, exp_avg: Tensor, root: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        wide = at_least_fp32(weights.dtype)
        master = weights.to(wide, copy=True).contiguous()
        exp_avg = exp_avg.to(wide, copy=True).contiguous()
        exp_avg_sq = root.to(wide).square().contiguous() + 0.1
        rounded = weights.clone().contiguous()
        step = weights.new_full((), 3, dtype=torch.float32)
        divisor = weights.new_full((), 2.5, dtype=torch.float32)
        settings = AdamW(lr=0.1, beta1=0.9, beta2=0.99, eps=1e-3, weight_decay=0.1)
        adamw_update(master, exp_avg, exp_avg_sq, gradient.contiguous(), rounded, step, divisor, settings)
        return rounded, master, exp_avg, exp_avg_sq

    return Case("adamw_update", f"{count} parameters", call, [(count,)] * 4, differentiable=False)


def linear_case(rows: int, inputs: int, outputs: int) -> Case:
    shapes = [(rows, inputs), (outputs, inputs), (outputs,)]
    return Case("linear", f"{rows} x {inputs} x {outputs}", linear, shapes)


def convolution_case(
    picture: tuple[int, int, int, int],
    outputs: int,
    side: int,
    stride: int,
    *,
    shift: bool = True,
    residual: bool = False,
) -> Case:
    """`picture` is the input's count, height, width and channels."""

    def call(x: Tensor, kernel: Tensor, shift: Tensor | None = None, residual: Tensor | None = None) -> Tensor:
        shortcut = None if residual is None else residual.permute(0, 3, 1, 2)
        return convolution(x.permute(0, 3, 1, 2), kernel, stride, shift, shortcut).permute(0, 2, 3, 1)

    count, height, width, inputs = picture
    shapes: list[tuple[int, ...]] = [picture, (outputs, side, side, inputs)]
    if shift:
        shapes.append((outputs,))
    if residual:
        shapes.append((count, ceil(height / stride), ceil(width / stride), outputs))
    # Sums of such values are exact. Rounded ones could land on either side of the ReLU's kink.
    return Case("convolution", f"{picture} to {outputs}, side {side}, stride {stride}", call, shapes, spacing=1)


def batched_case(rows: int, depth: int, columns: int, *, transposed: bool) -> Case:
    def call(a: Tensor, b: Tensor, addend: Tensor) -> Tensor:
        if transposed:
            a, b = a.mT, b.mT
        return batched_product(a, b, addend, scale=0.5)

    shapes = [(3, depth, rows), (3, columns, depth)] if transposed else [(3, rows, depth), (3, depth, columns)]
    return Case("batched_product", f"{shapes}", call, [*shapes, (3, 1, columns)])
