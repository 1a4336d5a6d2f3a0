"""OFA's decoder. Its caller says how tokens see each other: causally in training, along a tree in decoding."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mi_fast.kernels.position_bias import IMAGE_TABLE_ROWS, image_relative, position_bias
from mi_fast.models.ofa.network.architecture import Architecture
from mi_fast.models.ofa.network.cross_attention import Absorbed, CrossAttention, Projected
from mi_fast.models.ofa.network.layers import Branch, FinalNorm, Layer, Positions, Seeds, pad_rows, project

# An image target begins with a start token, which has no place in the grid. The image table's last rows are its bias.
_START_AS_QUERY = IMAGE_TABLE_ROWS - 3
_START_AS_KEY = IMAGE_TABLE_ROWS - 2
_START_AS_BOTH = IMAGE_TABLE_ROWS - 1


class Space(NamedTuple):
    """The decoder's bias indices: `text` positions of text targets, then `codes` positions of image targets."""

    text: int
    codes: int = 0
    code_grid: int = 0


Attend = Callable[["DecoderLayer", Tensor], Tensor]


class DecoderPositions(Positions):
    def __init__(self, size: Architecture) -> None:
        super().__init__(size)
        self.self_pos_q_linear = nn.Linear(size.width, size.width)
        self.self_pos_k_linear = nn.Linear(size.width, size.width)
        self.cross_pos_q_linear = nn.Linear(size.width, size.width)
        self.cross_pos_k_linear = nn.Linear(size.width, size.width)

    def _code_embeddings(self, space: Space) -> Tensor:
        start_and_grid = torch.cat([self.embed_image_positions.weight[:1], self.grid_embeddings(space.code_grid)])
        return pad_rows(start_and_grid, space.codes)

    def embeddings(self, space: Space, positions: Tensor) -> Tensor:
        """Before any norm, as an entangled decoder adds them to its inputs."""
        table = pad_rows(self.embed_positions.weight, space.text)
        if space.codes:
            table = torch.cat([table, self._code_embeddings(space)])
        return F.embedding(positions, table)

    def forward(self, space: Space, encoder_positions: Tensor) -> tuple[Tensor, Tensor]:
        """The absolute bias of self-attention, and the bias of cross-attention."""
        positions = self.text_positions(space.text)
        if space.codes:
            positions = torch.cat([positions, self.image_pos_ln(self._code_embeddings(space))])
        self_queries = project(self.self_pos_q_linear, positions)
        self_keys = project(self.self_pos_k_linear, positions)
        cross_queries = project(self.cross_pos_q_linear, positions)
        cross_keys = project(self.cross_pos_k_linear, encoder_positions)
        return self.absolute_bias(self_queries, self_keys), self.absolute_bias(cross_queries, cross_keys)


class DecoderInputs(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layernorm_embedding = nn.LayerNorm(width)
        self.code_layernorm_embedding = nn.LayerNorm(width)

    def forward(self, words: Tensor, is_code: Tensor | bool) -> Tensor:
        if isinstance(is_code, bool):
            norm = self.code_layernorm_embedding if is_code else self.layernorm_embedding
            return norm(words)
        return torch.where(is_code[:, None], self.code_layernorm_embedding(words), self.layernorm_embedding(words))


class DecoderLayer(Layer):
    def __init__(self, size: Architecture, index: int) -> None:
        super().__init__(size)
        self.index = index
        self.self_attn_ln = nn.LayerNorm(size.width)
        self.encoder_attn_layer_norm = nn.LayerNorm(size.width)
        self.encoder_attn = CrossAttention(size)
        self.cross_attn_ln = nn.LayerNorm(size.width)

    def bias(self, absolute: Tensor, space: Space) -> Tensor:
        """Self-attention's bias: one block for text and one for codes, along the diagonal."""
        text, codes, _ = space
        if not codes:
            return position_bias(absolute, self.text_table, image_table=None, grid=0)
        relative = self._relative_code_bias(space)
        code_bias = absolute[:, text:, text:] + relative
        if not text:
            return code_bias
        text_bias = self.bias(absolute[:, :text, :text].contiguous(), Space(text))
        return torch.cat([F.pad(text_bias, (0, codes)), F.pad(code_bias, (text, 0))], 1)

    def _relative_code_bias(self, space: Space) -> Tensor:
        """[heads, codes, codes], over the start token, the grid's cells and then unused positions."""
        table = self.image_table
        cells = space.code_grid**2
        as_query = table[_START_AS_QUERY, :, None, None]
        as_key = table[_START_AS_KEY, :, None, None]
        as_both = table[_START_AS_BOTH, :, None, None]
        first_row = torch.cat([as_both, as_query.expand(-1, 1, cells)], 2)
        other_rows = torch.cat([as_key.expand(-1, cells, 1), image_relative(table, space.code_grid)], 2)
        unused = space.codes - cells - 1
        return F.pad(torch.cat([first_row, other_rows], 1), (0, unused, 0, unused))

    def forward(
        self, branch: Branch, stream: Tensor | None, attend: Attend, context: Absorbed | Projected, seeds: Seeds
    ) -> tuple[Branch, Tensor]:
        return self.run(self._compute, branch, stream, attend, context, seeds)

    def _compute(
        self, branch: Branch, stream: Tensor | None, attend: Attend, context: Absorbed | Projected, seeds: Seeds
    ) -> tuple[Branch, Tensor]:
        stream, x = self.add_and_norm(branch, stream, inner=None, outer=self.self_attn_layer_norm, seed=seeds[0])
        branch = self.self_attn(x, lambda qkv: attend(self, qkv))
        stream, x = self.add_and_norm(
            branch, stream, inner=self.self_attn_ln, outer=self.encoder_attn_layer_norm, seed=seeds[1]
        )
        branch = self.encoder_attn(x, context)
        stream, x = self.add_and_norm(
            branch, stream, inner=self.cross_attn_ln, outer=self.final_layer_norm, seed=seeds[2]
        )
        return self.feed_forward(x), stream


class Decoder(nn.Module):
    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.positions = DecoderPositions(size)
        self.inputs = DecoderInputs(size.width)
        self.layers = nn.ModuleList(DecoderLayer(size, index) for index in range(size.decoder_layers))
        self.final = FinalNorm(size.width)

    def forward(self, words: Tensor, is_code: Tensor | bool, attend: Attend, context: Absorbed | Projected) -> Tensor:
        branch = Branch(self.inputs(words, is_code))
        stream = None
        all_seeds = self.final.seeds_for(len(self.layers), per_layer=3, device=words.device)
        for layer, seeds in zip(self.layers, all_seeds):
            branch, stream = layer(branch, stream, attend, context, seeds)
        return self.final(branch, stream)
