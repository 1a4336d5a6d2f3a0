"""OFA's encoder over [image patches, prompt]."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mi_fast.kernels.attention import bias_side, self_attention
from mi_fast.kernels.linear import linear
from mi_fast.kernels.position_bias import MAX_GRID, position_bias
from mi_fast.kernels.segments import Segments
from mi_fast.models.ofa.batches.batch import Prompts
from mi_fast.models.ofa.network.architecture import PATCH_PX, Architecture, Variant
from mi_fast.models.ofa.network.layers import Branch, FinalNorm, Layer, Positions, Seeds, project
from mi_fast.models.ofa.tokens.vocabulary import BOS, PAD


class Memory(NamedTuple):
    """The encoder's output."""

    states: Tensor  # [tokens, width], packed
    positions: Tensor  # [side, width]: the patches' position embeddings, then the text's
    starts: Tensor
    offsets: Tensor | None
    longest: int
    primers: Sequence[list[int]] | None = None  # For a primed decoder: what it reads before each sample's answer.

    @property
    def segments(self) -> Segments:
        return Segments(self.starts, self.offsets, self.longest)

    def select(self, samples: list[int]) -> "Memory":
        """Those samples, in that order. This waits for the device, so it is not for training."""
        if samples == list(range(len(self.starts) - 1)):
            return self
        bounds = self.starts.tolist()
        states = torch.cat([self.states[bounds[sample] : bounds[sample + 1]] for sample in samples])
        lengths = self.starts.diff()[samples]
        starts = F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
        offsets = None if self.offsets is None else self.offsets[samples]
        primers = None if self.primers is None else [self.primers[sample] for sample in samples]
        return self._replace(states=states, starts=starts, offsets=offsets, primers=primers)


def _places_in_prompts(ids: Tensor) -> Tensor:
    """Each packed token's distance from the `<s>` that begins its prompt, or 0 for padding."""
    index = torch.arange(len(ids), device=ids.device)
    latest_start, _ = torch.where((ids == BOS) | (ids == PAD), index, 0).cummax(0)
    return index - latest_start


def _stretching(old: int, new: int, like: Tensor) -> Tensor:
    """[old, new]: linear interpolation as a matrix, since the op's own gradient is not repeatable on a GPU."""
    identity = torch.eye(old, device=like.device)
    return F.interpolate(identity[None], size=new, mode="linear")[0].to(like.dtype)


class EncoderInputs(Positions):
    def __init__(self, size: Architecture, channels: int, variant: Variant) -> None:
        super().__init__(size)
        self.is_entangled = variant.entangled_encoder
        self.largest_own_grid = variant.interpolated_from // PATCH_PX if variant.interpolated_from else MAX_GRID
        self.type_embedding = nn.Embedding(2, size.width)
        self.layernorm_embedding = nn.LayerNorm(size.width)
        self.image_proj = nn.Linear(channels, size.width)
        self.patch_layernorm_embedding = nn.LayerNorm(size.width)
        self.pos_q_linear = nn.Linear(size.width, size.width)
        self.pos_k_linear = nn.Linear(size.width, size.width)
        self._known: dict[int, tuple[Tensor, Tensor]] = {}  # By grid: the longest positions so far, and their bias.

    def forward(
        self, words: Tensor, features: Tensor, prompts: Prompts, *, is_fixed: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The packed states, the position embeddings and the absolute bias.

        `is_fixed` says that the weights no longer change. The bias may then be an earlier, longer one.
        """
        text_type, image_type = self.type_embedding.weight
        patches = linear(features.flatten(0, 1), self.image_proj.weight, self.image_proj.bias + image_type)
        grid = prompts.grid
        if self.is_entangled:
            patches = patches + self._patch_positions(grid).repeat(len(features), 1)
            words = words + F.embedding(_places_in_prompts(prompts.ids), self.embed_positions.weight)
        table = torch.cat([self.patch_layernorm_embedding(patches), self.layernorm_embedding(words + text_type)])
        # Unlike indexing, `embedding` sums the gradients of a shared image in fp32.
        states = F.embedding(prompts.source, table)
        side = bias_side(prompts.segments.longest, states.device)
        positions, absolute = self._known_positions(grid, side) if is_fixed else self._positions(grid, side)
        return states, positions, absolute

    def _patch_positions(self, grid: int) -> Tensor:
        """[grid², width]"""
        own_grid = self.largest_own_grid
        if grid <= own_grid:
            return self.grid_embeddings(grid)
        cells = self.grid_embeddings(own_grid).unflatten(0, (own_grid, own_grid))
        stretching = _stretching(own_grid, grid, like=cells)
        wider = torch.einsum("yxd,xw->ywd", cells, stretching)
        return torch.einsum("ywd,yh->hwd", wider, stretching).flatten(0, 1)

    def _known_positions(self, grid: int, side: int) -> tuple[Tensor, Tensor]:
        """As `_positions`, but computed again only when what is kept will not do."""
        known_side = 0
        if grid in self._known:
            known_positions, _ = self._known[grid]
            known_side = len(known_positions)
        # Even a longer bias may not do: attention may since have moved to a back end that needs an aligned side.
        needed_side = bias_side(max(side, known_side), self.pos_ln.weight.device)
        if needed_side != known_side:
            self._known[grid] = self._positions(grid, needed_side)
        positions, absolute = self._known[grid]
        return positions[:side], absolute

    def _positions(self, grid: int, side: int) -> tuple[Tensor, Tensor]:
        positions = torch.cat([self.image_pos_ln(self._patch_positions(grid)), self.text_positions(side - grid**2)])
        queries = project(self.pos_q_linear, positions)
        keys = project(self.pos_k_linear, positions)
        return positions, self.absolute_bias(queries, keys)


class EncoderLayer(Layer):
    def __init__(self, size: Architecture) -> None:
        super().__init__(size)
        self.attn_ln = nn.LayerNorm(size.width)
        self.known_biases: dict[int, Tensor] | None = None  # By grid. Only for weights that no longer change.

    def bias(self, absolute: Tensor, grid: int) -> Tensor:
        return position_bias(absolute, self.text_table, self.image_table, grid)

    def _known_bias(self, absolute: Tensor, grid: int) -> Tensor:
        """The bias of a longer prompt serves a shorter one too."""
        known = self.known_biases
        if known is None:
            return self.bias(absolute, grid)
        if grid not in known or known[grid].shape[-1] < absolute.shape[-1]:
            known[grid] = self.bias(absolute, grid)
        return known[grid]

    def forward(
        self, branch: Branch, stream: Tensor | None, absolute: Tensor, prompts: Prompts, *, seeds: Seeds
    ) -> tuple[Branch, Tensor]:
        return self.run(self._compute, branch, stream, absolute, prompts, seeds)

    def _compute(
        self, branch: Branch, stream: Tensor | None, absolute: Tensor, prompts: Prompts, seeds: Seeds
    ) -> tuple[Branch, Tensor]:
        stream, x = self.add_and_norm(branch, stream, inner=None, outer=self.self_attn_layer_norm, seed=seeds[0])
        bias = self._known_bias(absolute, prompts.grid)
        branch = self.self_attn(x, lambda qkv: self_attention(qkv, bias, prompts.segments, self.self_attn.scale))
        stream, x = self.add_and_norm(branch, stream, inner=self.attn_ln, outer=self.final_layer_norm, seed=seeds[1])
        return self.feed_forward(x), stream


class Encoder(nn.Module):
    def __init__(self, size: Architecture, channels: int, variant: Variant) -> None:
        super().__init__()
        self.inputs = EncoderInputs(size, channels, variant)
        self.layers = nn.ModuleList(EncoderLayer(size) for _ in range(size.encoder_layers))
        self.final = FinalNorm(size.width)

    def forward(self, words: Tensor, features: Tensor, prompts: Prompts) -> Memory:
        is_fixed = self.layers[0].known_biases is not None
        states, positions, absolute = self.inputs(words, features, prompts, is_fixed=is_fixed)
        branch = Branch(states)
        stream = None
        all_seeds = self.final.seeds_for(len(self.layers), per_layer=2, device=states.device)
        for layer, seeds in zip(self.layers, all_seeds):
            branch, stream = layer(branch, stream, absolute, prompts, seeds=seeds)
        return Memory(
            states=self.final(branch, stream),
            positions=positions,
            starts=prompts.starts,
            offsets=prompts.offsets,
            longest=prompts.segments.longest,
        )
