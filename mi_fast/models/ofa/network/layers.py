"""What the encoder and the decoder share.

A layer takes and returns `(branch, stream)`, whose sum after dropout is the residual stream. Leaving that sum to the
next layer lets one kernel add it and normalise it. The branch's bias is the only parameter that crosses layers.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mi_fast.kernels.batched_product import batched_product
from mi_fast.kernels.fp8_linear import fp8_linear
from mi_fast.kernels.gelu_norm import gelu_norm
from mi_fast.kernels.linear import linear
from mi_fast.kernels.packed_weights import PackedWeights
from mi_fast.kernels.position_bias import IMAGE_TABLE_ROWS, MAX_GRID, TEXT_TABLE_ROWS
from mi_fast.kernels.residual_norm import adds_bias_for_free, draw_seeds, residual_norm
from mi_fast.kernels.scale_weights import scale_weights
from mi_fast.models.ofa.network.architecture import Architecture

TEXT_POSITIONS = 1026

Seeds = Sequence[Tensor | None]
"""One for each dropout of a layer."""


class Branch(NamedTuple):
    """What a block adds to the residual stream: `rows`, plus a bias that its last product has left out."""

    rows: Tensor
    bias: Tensor | None = None


def project(layer: nn.Linear, x: Tensor) -> Tensor:
    return linear(x, layer.weight, layer.bias)


class Projection(nn.Module):
    """A linear map of `parts` stacked matrices, each of which can get a low-rank adapter."""

    def __init__(self, inputs: int, outputs: int, parts: int = 1) -> None:
        super().__init__()
        self.parts = parts
        self.lora_scale = 0.0
        self.weight = nn.Parameter(torch.empty(parts * outputs, inputs))
        self.bias = nn.Parameter(torch.empty(parts * outputs))
        self.use_fp8 = False
        self.packed: PackedWeights | None = None  # Takes the place of `weight` in inference on a CPU.

    def add_adapter(self, rank: int, scale: float) -> None:
        outputs, inputs = self.weight.shape
        self.lora_down = nn.Parameter(torch.empty(self.parts * rank, inputs).uniform_(-1, 1) * inputs**-0.5)
        self.lora_up = nn.Parameter(torch.zeros(outputs, rank))
        self.lora_scale = scale

    def _up(self) -> Tensor:
        """The adapters' second matrices along a diagonal, so that each part reads only its own `rank` values."""
        return torch.block_diag(*(self.lora_up * self.lora_scale).chunk(self.parts))

    def merged_weight(self) -> Tensor:
        return torch.addmm(self.weight, self._up(), self.lora_down) if self.lora_scale else self.weight

    def forward(self, x: Tensor, head_gains: Tensor | None = None, *, add_bias: bool = True) -> Tensor:
        """`head_gains` scales equal groups of input channels. It goes into the weights, which are smaller than `x`."""
        bias = self.bias if add_bias else None
        if self.packed is not None:
            return linear(x, self.packed, bias)
        product = fp8_linear if self.use_fp8 else linear
        y = product(x, _with_gains(self.weight, head_gains), bias)
        if not self.lora_scale:
            return y
        low_rank = F.linear(x, _with_gains(self.lora_down, head_gains))
        return torch.addmm(y, low_rank, self._up().T)

    def branch(self, x: Tensor, head_gains: Tensor | None = None) -> Branch:
        if adds_bias_for_free(x.device):
            return Branch(self(x, head_gains, add_bias=False), self.bias)
        return Branch(self(x, head_gains))


def _with_gains(weight: Tensor, head_gains: Tensor | None) -> Tensor:
    if head_gains is None:
        return weight
    (scaled,) = scale_weights([weight.unflatten(1, (len(head_gains), -1))], [head_gains])
    return scaled.flatten(1)


class Attention(nn.Module):
    """The part of an attention block after the weighted sum: each head's gain, then the output projection."""

    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.heads = size.heads
        self.head_width = size.head_width
        self.scale = size.scale
        self.c_attn = nn.Parameter(torch.empty(size.heads))
        self.out_proj = Projection(size.width, size.width)
        self._is_folded = False

    @torch.no_grad()
    def fold(self) -> None:
        self.out_proj.weight.data = self.out_proj.weight * self.c_attn.repeat_interleave(self.head_width)
        self._is_folded = True

    def project_out(self, attended: Tensor) -> Branch:
        return self.out_proj.branch(attended.flatten(1), None if self._is_folded else self.c_attn)


class SelfAttention(Attention):
    def __init__(self, size: Architecture) -> None:
        super().__init__(size)
        self.qkv_proj = Projection(size.width, size.width, parts=3)

    def forward(self, x: Tensor, attend: Callable[[Tensor], Tensor]) -> Branch:
        """`attend` maps [tokens, 3, heads, head width] to [tokens, heads, head width]."""
        qkv = self.qkv_proj(x).unflatten(1, (3, self.heads, self.head_width))
        return self.project_out(attend(qkv))


class Dropping(nn.Module):
    """A module that adds a branch to the residual stream."""

    dropout = 0.0

    @property
    def active_dropout(self) -> float:
        return self.dropout if self.training else 0.0

    def add_and_norm(
        self,
        branch: Branch,
        stream: Tensor | None,
        inner: nn.LayerNorm | None,
        outer: nn.LayerNorm,
        seed: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        return residual_norm(
            branch.rows,
            stream,
            inner=None if inner is None else (inner.weight, inner.bias),
            outer=(outer.weight, outer.bias),
            dropout=self.active_dropout,
            branch_bias=branch.bias,
            seed=seed,
        )

    def seeds_for(self, layers: int, per_layer: int, device: torch.device) -> list[Seeds]:
        """For a stack of layers that drop as this module does."""
        seeds = draw_seeds(layers * per_layer, self.active_dropout, device)
        return [seeds[first : first + per_layer] for first in range(0, len(seeds), per_layer)]


class Layer(Dropping):
    def __init__(self, size: Architecture) -> None:
        super().__init__()
        width = size.width
        self.recompute = False
        self.text_table = nn.Parameter(torch.empty(TEXT_TABLE_ROWS, size.heads))
        self.image_table = nn.Parameter(torch.empty(IMAGE_TABLE_ROWS, size.heads))
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn = SelfAttention(size)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1 = Projection(width, 4 * width)
        self.ffn_layernorm = nn.LayerNorm(4 * width)
        self.fc2 = Projection(4 * width, width)

    def feed_forward(self, x: Tensor) -> Branch:
        norm = self.ffn_layernorm
        hidden = self.fc1(x, add_bias=False)  # `gelu_norm` adds the bias in its own pass.
        hidden = gelu_norm(hidden, self.fc1.bias, norm.weight, norm.bias)
        return self.fc2.branch(hidden)

    def run(self, compute: Callable[..., tuple[Branch, Tensor]], *inputs: Any) -> tuple[Branch, Tensor]:
        if self.recompute and torch.is_grad_enabled():
            return checkpoint(compute, *inputs, use_reentrant=False)
        return compute(*inputs)


class FinalNorm(Dropping):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, branch: Branch, stream: Tensor) -> Tensor:
        _, normed = self.add_and_norm(branch, stream, inner=None, outer=self.layer_norm)
        return normed


class Positions(nn.Module):
    """Absolute positions. They enter the attention bias, and the states only in an entangled variant."""

    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.heads = size.heads
        self.scale = size.scale
        self.embed_positions = nn.Embedding(TEXT_POSITIONS, size.width)
        self.embed_image_positions = nn.Embedding(MAX_GRID**2 + 1, size.width)
        self.pos_ln = nn.LayerNorm(size.width)
        self.image_pos_ln = nn.LayerNorm(size.width)

    def text_positions(self, count: int) -> Tensor:
        return self.pos_ln(pad_rows(self.embed_positions.weight, count))

    def grid_embeddings(self, grid: int) -> Tensor:
        """[grid², width]. The table holds the start token's row, then the largest grid; a smaller one is its corner."""
        largest_grid = self.embed_image_positions.weight[1:].unflatten(0, (MAX_GRID, MAX_GRID))
        return largest_grid[:grid, :grid].flatten(0, 1)

    def absolute_bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[heads, queries, keys], from projected positions."""
        queries = (queries * self.scale).unflatten(1, (self.heads, -1))
        keys = keys.unflatten(1, (self.heads, -1))
        return batched_product(queries.transpose(0, 1), keys.permute(1, 2, 0))


def pad_rows(table: Tensor, count: int) -> Tensor:
    """The first `count` rows, with zeros past the table's end."""
    return table[:count] if count <= len(table) else F.pad(table, (0, 0, 0, count - len(table)))
