"""Attention as three plain operations, for packed rows on a CPU.

There torch's fused attention takes two to five times as long with a mask and a backward pass. This keeps the scores
for that pass, which short lines can afford.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "mi_fast_training"
_LONGEST_LINE = 1024
_UNKNOWN_HERE = ("softcap", "position_bias", "s_aux")


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """query: [lines, heads, tokens, dim]; key and value may have fewer heads. Returns [lines, tokens, heads, dim]."""
    lines, heads, tokens, dim = query.shape
    is_special = options.get("dropout") or any(options.get(name) is not None for name in _UNKNOWN_HERE)
    if attention_mask is None or attention_mask.dtype != torch.bool or tokens > _LONGEST_LINE or is_special:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)

    # The heads that share a key are stacked, so that keys and values need no copies.
    key_heads = key.shape[1]
    stacked = (query * (options.get("scaling") or dim**-0.5)).reshape(lines, key_heads, -1, dim)
    scores = (stacked @ key.mT).view(lines, heads, tokens, -1)
    hidden = torch.zeros_like(attention_mask, dtype=scores.dtype).masked_fill_(~attention_mask, -torch.inf)
    weights = (scores + hidden).softmax(dim=-1)
    mixed = weights.view(lines, key_heads, -1, key.shape[2]) @ value
    return mixed.view(lines, heads, tokens, -1).transpose(1, 2).contiguous(), None


def use_plain_attention(decoder: Any) -> None:
    """Only in place of the library's `sdpa`, which it falls back on for anything but a short line with a mask."""
    if decoder.config._attn_implementation == "sdpa" and decoder.is_backend_compatible():
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        decoder.set_attn_implementation(_NAME)
