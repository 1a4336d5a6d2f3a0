"""Calls of each op on generated inputs of any size: for checking, benchmarking and compiling ahead of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from mi_fast.kernels.attention import BIAS_ALIGNMENT, cross_attention, self_attention
from mi_fast.kernels.conv_epilogue import conv_epilogue
from mi_fast.kernels.gelu_norm import gelu_norm
from mi_fast.kernels.option_logprobs import option_logprobs
from mi_fast.kernels.position_bias import IMAGE_TABLE_ROWS, TEXT_TABLE_ROWS, position_bias
from mi_fast.kernels.residual_norm import residual_norm
from mi_fast.kernels.segments import Segments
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

    def inputs(self, device: torch.device | str, dtype: torch.dtype) -> list[Tensor | None]:
        """The same values on every device and in every dtype."""
        values = [noise(shape, device, dtype, seed, self.spacing) for seed, shape in enumerate(self.shapes)]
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


def residual_norm_case(rows: int, width: int, residual: bool = True, inner: bool = True, dropout: float = 0) -> Case:
    def call(branch: Tensor, weight: Tensor, bias: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        affine = (rest[-2], rest[-1]) if inner else None
        return residual_norm(branch, rest[0] if residual else None, affine, (weight, bias), dropout)

    label = f"{rows} x {width}{', residual' * residual}{', inner' * inner}{', dropout' * bool(dropout)}"
    shapes = [(rows, width), (width,), (width,), *[(rows, width)] * residual, *[(width,)] * (2 * inner)]
    repeatable = residual_norm_case(rows, width, residual, inner) if dropout else None
    return Case("residual_norm", label, call, shapes, repeatable=repeatable)


def conv_epilogue_case(batch: int, channels: int, side: int, residual: bool) -> Case:
    def call(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
        shortcut = None if residual is None else residual.permute(0, 3, 1, 2)
        return conv_epilogue(x.permute(0, 3, 1, 2), bias, shortcut).permute(0, 2, 3, 1)

    image = batch, side, side, channels
    label = f"{batch} x {channels} x {side} x {side}{', residual' * residual}"
    # Sums of such values are exact. Rounded ones could land on either side of the ReLU's kink.
    return Case("conv_epilogue", label, call, [image, (channels,), *[image] * residual], spacing=1 / 16)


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
        tree_attention_case([1, 2, 0, 32, 33, 70], 50, 2, 64),
        tree_attention_case([1, 1], 3, 3, 80),
        gelu_norm_case(37, 520),
        gelu_norm_case(5, 5120),
        residual_norm_case(75, 200),
        residual_norm_case(9, 1280, inner=False),
        residual_norm_case(1, 128, residual=False),
        residual_norm_case(19, 64, residual=False, inner=False),
        conv_epilogue_case(3, 200, 5, residual=True),
        conv_epilogue_case(1, 64, 7, residual=False),
        position_bias_case(2, 70, 5),
        position_bias_case(1, 141, 0),
        position_bias_case(2, 9, 3),
        smoothed_loss_case(9, 4099, 0.1),
        smoothed_loss_case(3, 50, 0.0),
        option_logprobs_case(130, 41, 701, 80),
        option_logprobs_case(1, 3, 100, 64),
    ]


def ofa_large_cases() -> list[Case]:
    """OFA-large at 384 px: a training batch of 32, the ranking of a few thousand options, and a beam search."""
    tokens = 32 * 640
    return [
        self_attention_case([640] * 32, 16, 64),
        self_attention_case([640, 64] * 16, 16, 64, offsets=[0, 576] * 16),
        self_attention_case([8] * 32, 16, 64, causal=True),
        cross_attention_case([1024] * 4, [640] * 4, 16, 64, 1024),
        tree_attention_case([2, 3, 4, 6] * 2048, 8192, 16, 64),
        tree_attention_case([512] * 5, 2560, 16, 64),
        gelu_norm_case(tokens, 4096),
        residual_norm_case(tokens, 1024, dropout=0.1),
        residual_norm_case(tokens, 1024, inner=False, dropout=0.1),
        conv_epilogue_case(32, 64, 96, residual=False),
        conv_epilogue_case(32, 1024, 24, residual=True),
        position_bias_case(16, 640, 24),
        smoothed_loss_case(256, OFA_VOCABULARY, 0.1),
        option_logprobs_case(8, 8, OFA_VOCABULARY, 1024),
        option_logprobs_case(4096, 7168, OFA_VOCABULARY, 1024),
    ]


def ofa_huge_cases() -> list[Case]:
    """The widths of OFA-huge, which need the most registers and shared memory."""
    return [
        self_attention_case([640] * 8, 16, 80),
        cross_attention_case([64] * 8, [640] * 8, 16, 80, 64, offsets=[0] * 8),
        tree_attention_case([6] * 64, 64, 16, 80),
        gelu_norm_case(5120, 5120),
        residual_norm_case(5120, 1280, dropout=0.1),
    ]
