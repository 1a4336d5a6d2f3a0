"""Calls of each op on generated inputs of any size: for checking, benchmarking and compiling ahead of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod

import torch
from torch import Tensor

from mi_fast.kernels.absorbed_attention import Places, absorbed_attention
from mi_fast.kernels.adamw_update import AdamW, adamw_update
from mi_fast.kernels.attention import BIAS_ALIGNMENT, cross_attention, self_attention
from mi_fast.kernels.bottlenecks import Block, Unit, bottlenecks
from mi_fast.kernels.checks import at_least_fp32
from mi_fast.kernels.conv_epilogue import conv_epilogue
from mi_fast.kernels.gelu_norm import gelu_norm
from mi_fast.kernels.option_logprobs import option_logprobs
from mi_fast.kernels.pool_epilogue import pool_epilogue
from mi_fast.kernels.position_bias import IMAGE_TABLE_ROWS, TEXT_TABLE_ROWS, position_bias
from mi_fast.kernels.residual_norm import residual_norm
from mi_fast.kernels.scale_weights import scale_weights
from mi_fast.kernels.segments import Segments, packed_slots, padded_rows
from mi_fast.kernels.smoothed_loss import smoothed_loss
from mi_fast.kernels.tree_attention import tree_attention

OFA_VOCABULARY = 59457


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
        return [noise(out.shape, out.device, out.dtype, 100 + seed) for seed, out in enumerate(outputs)]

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
    return torch.randint(end, shape, generator=torch.Generator().manual_seed(end))


def _int32(values: Sequence[int] | None) -> Tensor | None:
    return None if values is None else torch.tensor(values, dtype=torch.int32)


def _starts(lengths: Sequence[int]) -> Tensor:
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)


def _round_up(size: int) -> int:
    return -(-size // BIAS_ALIGNMENT) * BIAS_ALIGNMENT


def _side(lengths: Sequence[int], offsets: Sequence[int] | None) -> int:
    return _round_up(max(map(sum, zip(lengths, offsets or [0] * len(lengths)))) or 1)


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
    label = (
        f"{len(lengths)} x {max(lengths)}, {heads} heads of {width}{', causal' * causal}{', offsets' * bool(offsets)}"
    )
    shapes = (sum(lengths) + padding, 3, heads, width), (heads, side, side)
    return Case("self_attention", label, call, shapes, (_starts(lengths), _int32(offsets)))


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
        queries, keys = Segments(q_starts, None, max(query_lengths)), Segments(k_starts, offsets, max(key_lengths))
        return cross_attention(q, kv, bias, rows, queries, keys, _scale(width))

    count, side = sum(query_lengths) + padding, _side(key_lengths, offsets)
    label = f"{len(key_lengths)} x {max(query_lengths)} x {max(key_lengths)}, {heads} heads of {width}"
    shapes = (count, heads, width), (sum(key_lengths) + padding, 2, heads, width), (heads, bias_height, side)
    indices = _integers(bias_height, count).int(), _starts(query_lengths), _starts(key_lengths), _int32(offsets)
    return Case("cross_attention", label + ", offsets" * bool(offsets), call, shapes, indices)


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

    queries = Segments(_starts(query_lengths), None, max(query_lengths))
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
    label = f"{samples} x {queries.longest} x {side}, {heads} heads of {width}{', packed' * is_packed}"
    return Case("absorbed_attention", label, call, shapes, (rows.flatten() if is_packed else None, slots))


def tree_attention_case(lengths: Sequence[int], pool_rows: int, heads: int, width: int) -> Case:
    def call(qkv: Tensor, pool: Tensor, bias: Tensor, paths: Tensor) -> Tensor:
        return tree_attention(qkv[:, 0], pool, paths, bias, _scale(width))

    nodes, depth = len(lengths), max(lengths)
    paths = _integers(pool_rows, nodes, depth).masked_fill(torch.arange(depth) >= torch.tensor(lengths)[:, None], -1)
    shapes = (nodes, 3, heads, width), (pool_rows, 2, heads, width), (heads, depth + 1, depth + 1)
    label = f"{nodes} nodes, depth {depth}, {heads} heads of {width}"
    return Case("tree_attention", label, call, shapes, (paths.int(),), differentiable=False)


def gelu_norm_case(rows: int, width: int) -> Case:
    return Case("gelu_norm", f"{rows} x {width}", gelu_norm, [(rows, width), *[(width,)] * 3])


def residual_norm_case(
    rows: int, width: int, residual: bool = True, inner: bool = True, dropout: float = 0, biased: bool = False
) -> Case:
    def call(branch: Tensor, weight: Tensor, bias: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        optional = iter(rest)
        stream = next(optional) if residual else None
        affine = (next(optional), next(optional)) if inner else None
        return residual_norm(branch, stream, affine, (weight, bias), dropout, branch_bias=next(optional, None))

    flags = {"residual": residual, "inner": inner, "dropout": dropout, "biased": biased}
    label = ", ".join([f"{rows} x {width}", *(name for name, is_set in flags.items() if is_set)])
    shapes = [(rows, width), (width,), (width,), *[(rows, width)] * residual, *[(width,)] * (2 * inner + biased)]
    repeatable = residual_norm_case(rows, width, residual, inner, biased=biased) if dropout else None
    return Case("residual_norm", label, call, shapes, repeatable=repeatable)


def conv_epilogue_case(batch: int, channels: int, side: int, residual: bool) -> Case:
    def call(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
        shortcut = None if residual is None else residual.permute(0, 3, 1, 2)
        return conv_epilogue(x.permute(0, 3, 1, 2), bias, shortcut).permute(0, 2, 3, 1)

    image = batch, side, side, channels
    label = f"{batch} x {channels} x {side} x {side}{', residual' * residual}"
    # Sums of such values are exact. Rounded ones could land on either side of the ReLU's kink.
    return Case("conv_epilogue", label, call, [image, (channels,), *[image] * residual], spacing=1 / 16)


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
        blocks = [Block(units[0], units[1], units[2], shortcut, stride), Block(units[3], units[4], units[5], None, 1)]
        return bottlenecks(x.permute(0, 3, 1, 2), blocks).permute(0, 2, 3, 1)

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

    label = f"{len(shapes)} weights of up to {' x '.join(map(str, max(shapes, key=prod)))}"
    return Case("scale_weights", label, call, [*shapes, *((shape[-2],) for shape in shapes)])


def position_bias_case(heads: int, side: int, grid: int) -> Case:
    def call(absolute: Tensor, text_table: Tensor, image_table: Tensor | None = None) -> Tensor:
        return position_bias(absolute, text_table, image_table, grid)

    shapes = [(heads, side, side), (TEXT_TABLE_ROWS, heads), *[(IMAGE_TABLE_ROWS, heads)] * bool(grid)]
    return Case("position_bias", f"{heads} heads, side {side}, grid {grid}", call, shapes)


def smoothed_loss_case(rows: int, vocabulary_size: int, smoothing: float) -> Case:
    def call(logits: Tensor, targets: Tensor) -> Tensor:
        return smoothed_loss(logits, targets, vocabulary_size, smoothing)

    targets = _integers(vocabulary_size, rows)
    targets[1::7], targets[2:3] = -1, vocabulary_size - 1
    label = f"{rows} x {vocabulary_size}, smoothing {smoothing}"
    return Case("smoothed_loss", label, call, [(rows, _round_up(vocabulary_size))], (targets,))


def option_logprobs_case(nodes: int, edges: int, vocabulary_size: int, width: int) -> Case:
    def call(hidden: Tensor, embedding: Tensor, edge_nodes: Tensor, edge_tokens: Tensor) -> Tensor:
        return option_logprobs(hidden / 8, embedding, vocabulary_size, edge_nodes, edge_tokens)

    label = f"{nodes} nodes, {edges} edges, {vocabulary_size} x {width}"
    shapes = (nodes, width), (_round_up(vocabulary_size), width)
    indices = _integers(nodes, edges), _integers(vocabulary_size, edges)
    return Case("option_logprobs", label, call, shapes, indices, differentiable=False)


def adamw_update_case(count: int) -> Case:
    def call(weights: Tensor, exp_avg: Tensor, root: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        wide = at_least_fp32(weights.dtype)
        master = weights.to(wide, copy=True).contiguous()
        exp_avg = exp_avg.to(wide, copy=True).contiguous()
        exp_avg_sq = root.to(wide).square().contiguous() + 0.1
        rounded = weights.clone().contiguous()
        step, divisor = (weights.new_full((), value, dtype=torch.float32) for value in (3, 2.5))
        settings = AdamW(lr=0.1, beta1=0.9, beta2=0.99, eps=1e-3, weight_decay=0.1)
        adamw_update(master, exp_avg, exp_avg_sq, gradient.contiguous(), rounded, step, divisor, settings)
        return rounded, master, exp_avg, exp_avg_sq

    return Case("adamw_update", f"{count} parameters", call, [(count,)] * 4, differentiable=False)


def awkward_cases() -> list[Case]:
    """Small, with lengths at and around the edges of tiles, empty segments and padding rows."""
    return [
        self_attention_case([70, 1, 0, 129, 64], 2, 64, padding=11),
        self_attention_case([65, 30, 0, 60, 28], 1, 80, offsets=[0, 100, 9, 16, 64], padding=3),
        self_attention_case([131, 5, 0, 70], 1, 32, offsets=[0, 63, 0, 37], causal=True, padding=1),
        self_attention_case([66, 3], 2, 16, causal=True),
        self_attention_case([40, 2], 1, 128, offsets=[30, 127]),  # More tiles than the longest segment would fill.
        cross_attention_case([3, 70, 0, 2, 1], [66, 20, 9, 0, 64], 2, 64, 5, offsets=[0, 50, 0, 7, 64], padding=9),
        cross_attention_case([65, 1], [3, 65], 1, 80, 1),
        cross_attention_case([2], [40], 1, 32, 2, offsets=[30]),
        absorbed_attention_case([0, 3, 1, 2], 70, 2, 16, padding=3),
        absorbed_attention_case([1, 1], 1030, 3, 8),
        tree_attention_case([1, 2, 0, 32, 33, 70], 50, 2, 64),
        tree_attention_case([1, 1], 3, 3, 80),
        gelu_norm_case(37, 520),
        gelu_norm_case(5, 5120),
        residual_norm_case(75, 200),
        residual_norm_case(9, 1280, inner=False),
        residual_norm_case(21, 200, biased=True),
        residual_norm_case(21, 200, inner=False, biased=True),
        residual_norm_case(1, 128, residual=False),
        residual_norm_case(19, 64, residual=False, inner=False),
        conv_epilogue_case(3, 200, 5, residual=True),
        conv_epilogue_case(1, 64, 7, residual=False),
        pool_epilogue_case(3, 24, 9, 12),
        pool_epilogue_case(1, 64, 2, 1),
        bottlenecks_case(2, 24, 40, 17, stride=2),
        bottlenecks_case(1, 64, 72, 3, stride=1),
        scale_weights_case([(9, 300), (5, 147), (9, 300), (9, 300)]),
        scale_weights_case([(300, 3, 16)]),
        position_bias_case(2, 70, 5),
        position_bias_case(1, 129, 0),  # The longest text that reads its table directly.
        position_bias_case(1, 141, 0),
        position_bias_case(2, 9, 3),
        smoothed_loss_case(9, 4099, 0.1),
        smoothed_loss_case(3, 50, 0.0),
        option_logprobs_case(130, 41, 701, 80),
        option_logprobs_case(1, 3, 100, 64),
        adamw_update_case(4099),
    ]


def model_cases(width: int, heads: int, resnet_width: int, grid: int, vocabulary_size: int, samples: int) -> list[Case]:
    """Each op at one model's sizes, on rows of usual lengths. An op comes before those whose references call it."""
    head_width = width // heads
    longest = grid * grid + 64
    prompts = [longest - 17 * (sample % 3) for sample in range(samples)]
    targets = [8 - 3 * (sample % 2) for sample in range(samples)]
    tokens = sum(prompts)
    last_stage = 4 * resnet_width
    return [
        self_attention_case(prompts, heads, head_width, offsets=[0] * samples, padding=5),
        self_attention_case(targets, heads, head_width, causal=True, padding=5),
        cross_attention_case([128] * samples, prompts, heads, head_width, bias_height=128),
        absorbed_attention_case(targets, _round_up(longest), heads, head_width, padding=5),
        tree_attention_case([2, 3, 4, 6] * 16 * samples, 64 * samples, heads, head_width),
        gelu_norm_case(tokens, 4 * width),
        residual_norm_case(tokens, width, dropout=0.1, biased=True),
        residual_norm_case(tokens, width, inner=False, dropout=0.1, biased=True),
        conv_epilogue_case(samples, 4 * last_stage, grid, residual=True),
        pool_epilogue_case(samples, resnet_width, 8 * grid, 8 * grid),
        bottlenecks_case(samples, 2 * last_stage, last_stage, 2 * grid, stride=2),
        scale_weights_case([(last_stage, 9 * last_stage)] * 8),
        scale_weights_case([(width, heads, head_width)]),
        position_bias_case(heads, _round_up(longest), grid),
        smoothed_loss_case(sum(targets), vocabulary_size, 0.1),
        option_logprobs_case(64 * samples, 112 * samples, vocabulary_size, width),
        adamw_update_case(1 << 22),
    ]


def ofa_large_cases() -> list[Case]:
    """OFA-large at 384 px: a training batch of 32, the ranking of a few thousand options, and a beam search."""
    tokens = 32 * 640
    return [
        self_attention_case([640] * 32, 16, 64),
        self_attention_case([640, 64] * 16, 16, 64, offsets=[0, 576] * 16),
        self_attention_case([8] * 32, 16, 64, causal=True),
        cross_attention_case([1024] * 4, [640] * 4, 16, 64, 1024),
        absorbed_attention_case([8] * 31 + [5], 640, 16, 64, padding=3),
        tree_attention_case([2, 3, 4, 6] * 2048, 8192, 16, 64),
        tree_attention_case([512] * 5, 2560, 16, 64),
        gelu_norm_case(tokens, 4096),
        residual_norm_case(tokens, 1024, dropout=0.1, biased=True),
        residual_norm_case(tokens, 1024, inner=False, dropout=0.1, biased=True),
        conv_epilogue_case(32, 64, 96, residual=False),
        conv_epilogue_case(32, 1024, 24, residual=True),
        pool_epilogue_case(32, 64, 192, 192),
        bottlenecks_case(32, 64, 64, 96, stride=1),
        bottlenecks_case(32, 512, 256, 48, stride=2),
        scale_weights_case([(256, 9 * 256)] * 36),
        scale_weights_case([(1024, 16, 64)]),
        position_bias_case(16, 640, 24),
        smoothed_loss_case(256, OFA_VOCABULARY, 0.1),
        option_logprobs_case(8, 8, OFA_VOCABULARY, 1024),
        option_logprobs_case(4096, 7168, OFA_VOCABULARY, 1024),
        adamw_update_case(1 << 26),
    ]


def ofa_huge_cases() -> list[Case]:
    """The widths of OFA-huge, which need the most registers and shared memory."""
    return [
        self_attention_case([640] * 8, 16, 80),
        cross_attention_case([64] * 8, [640] * 8, 16, 80, 64, offsets=[0] * 8),
        tree_attention_case([6] * 64, 64, 16, 80),
        gelu_norm_case(5120, 5120),
        residual_norm_case(5120, 1280, dropout=0.1, biased=True),
    ]
