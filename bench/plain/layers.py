"""The plain OFA's transformer layers, on padded batches."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, flex_attention

KeysValues = tuple[Tensor, Tensor]
"""Each [batch, heads, keys, head width]."""

Mask = Tensor | BlockMask | None
"""The keys that exist: bool [batch, keys] for SDPA, blocks for FlexAttention, or None if nothing is padded."""


class Dropout(nn.Module):
    rate_tensor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.rate = 0.0
        self.register_buffer("rate_tensor", torch.zeros((), device="cpu"), persistent=False)

    def set_rate(self, rate: float) -> None:
        self.rate = rate
        self.rate_tensor.fill_(rate)

    def forward(self, x: Tensor) -> Tensor:
        if self.training and torch.compiler.is_compiling():
            # What the compiler makes of F.dropout, with the rate as data: the code that is timed can then be checked.
            return x * (torch.rand_like(x, dtype=torch.float32) >= self.rate_tensor) * (1 / (1 - self.rate_tensor))
        return F.dropout(x, self.rate, self.training)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, (2 * width // heads) ** -0.5
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))
        self.c_attn = nn.Parameter(torch.ones(heads))
        self.flex_tiles: Any = None  # If set, FlexAttention takes SDPA's place.

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def keys_values(self, x: Tensor) -> KeysValues:
        return self._by_head(self.k_proj(x)), self._by_head(self.v_proj(x))

    def forward(self, x: Tensor, keys_values: KeysValues, bias: Tensor, mask: Mask) -> Tensor:
        """x: [batch, queries, width]; bias: [heads, queries, keys]."""

        def add_bias(score: Tensor, sample: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return score + bias[head, query, key]

        q = self._by_head(self.q_proj(x))
        if self.flex_tiles:
            assert not isinstance(mask, Tensor)
            out = flex_attention(q, *keys_values, add_bias, mask, self.scale, kernel_options=self.flex_tiles)
        else:
            assert not isinstance(mask, BlockMask)
            masked = bias[None] if mask is None else torch.where(mask[:, None, None], bias, -torch.inf)
            out = F.scaled_dot_product_attention(q, *keys_values, masked, scale=self.scale)
        return self.out_proj((out.transpose(1, 2) * self.c_attn[:, None]).flatten(2))


class Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.drop = Dropout()
        self.self_attn_layer_norm, self.self_attn = nn.LayerNorm(width), Attention(width, heads)
        self.final_layer_norm, self.fc1 = nn.LayerNorm(width), nn.Linear(width, 4 * width)
        self.ffn_layernorm, self.fc2 = nn.LayerNorm(4 * width), nn.Linear(4 * width, width)

    def feed_forward(self, x: Tensor) -> Tensor:
        return x + self.drop(self.fc2(self.ffn_layernorm(F.gelu(self.fc1(self.final_layer_norm(x))))))


class EncoderLayer(Layer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.attn_ln = nn.LayerNorm(width)

    def forward(self, x: Tensor, bias: Tensor, mask: Mask) -> Tensor:
        normed = self.self_attn_layer_norm(x)
        attended = self.self_attn(normed, self.self_attn.keys_values(normed), bias, mask)
        return self.feed_forward(x + self.drop(self.attn_ln(attended)))


class DecoderLayer(Layer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.encoder_attn = Attention(width, heads)
        self.self_attn_ln, self.encoder_attn_layer_norm, self.cross_attn_ln = (nn.LayerNorm(width) for _ in range(3))

    def forward(
        self,
        x: Tensor,
        bias: Tensor,
        source: Tensor | KeysValues,
        cross_bias: Tensor,
        source_mask: Mask,
        cache: KeysValues | None = None,
        positions: Tensor | None = None,
    ) -> Tensor:
        """`source` is the encoder's output, or its projections. The keys and values go into `cache` at `positions`."""
        normed = self.self_attn_layer_norm(x)
        own = self.self_attn.keys_values(normed)
        if cache is not None and positions is not None:
            own = cache[0].index_copy_(2, positions, own[0]), cache[1].index_copy_(2, positions, own[1])
        x = x + self.drop(self.self_attn_ln(self.self_attn(normed, own, bias, None)))
        projected = self.encoder_attn.keys_values(source) if isinstance(source, Tensor) else source
        # The options of one sample lie together in the batch, and attend to its keys as one long sequence.
        queries = self.encoder_attn_layer_norm(x).reshape(len(projected[0]), -1, x.shape[2])
        attended = self.encoder_attn(queries, projected, cross_bias, source_mask).view_as(x)
        return self.feed_forward(x + self.drop(self.cross_attn_ln(attended)))
