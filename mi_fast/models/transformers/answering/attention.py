"""Our attention, which a model takes through transformers' `AttentionInterface`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from mi_fast.kernels import backend
from mi_fast.kernels.attention import cross_attention
from mi_fast.kernels.segments import Segments

NAME = "mi_fast"
LIBRARY_NAME = "sdpa"  # The attention that ours stands in for.

# Takes what `attention` takes, and gives [batch, queries, heads, width].
Attend = Callable[..., Tensor]

_NATIVE_FROM_TOKENS = 64
_NATIVE_MOST_WIDTH = 128
_NOT_NATIVE = ("position_bias", "softcap", "s_aux")  # Options that change the scores.
_library_attention = AttentionInterface()[LIBRARY_NAME]
_replacement: ContextVar[tuple[frozenset[nn.Module], Attend] | None] = ContextVar("replacement", default=None)


@contextmanager
def replacing_attention(modules: frozenset[nn.Module], attend: Attend) -> Iterator[None]:
    token = _replacement.set((modules, attend))
    try:
        yield
    finally:
        _replacement.reset(token)


def has_native_op(query: Tensor) -> bool:
    if not query.is_cpu or query.shape[-1] > _NATIVE_MOST_WIDTH:
        return False
    return backend.choose("cross_attention", query.device, query.dtype) == "native"


def _suits_native_op(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> bool:
    """It does for a vision tower on a CPU, where every token sees all others."""
    is_causal = options.get("is_causal")
    if getattr(module, "is_causal", True) if is_causal is None else is_causal:
        return False
    if any(options.get(name) is not None for name in _NOT_NATIVE):
        return False
    return query.shape == key.shape == value.shape and query.shape[2] >= _NATIVE_FROM_TOKENS and has_native_op(query)


def _native_attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    batch, heads, tokens, width = query.shape
    segments = Segments(torch.arange(batch + 1, dtype=torch.int32) * tokens, offsets=None, longest=tokens)
    keys_and_values = torch.stack([key.transpose(1, 2), value.transpose(1, 2)], dim=2)
    out = cross_attention(
        query.transpose(1, 2).flatten(0, 1),
        keys_and_values.flatten(0, 1),
        bias=query.new_zeros(heads, 1, tokens),
        bias_rows=torch.zeros(batch * tokens, dtype=torch.int32),
        queries=segments,
        keys=segments,
        scale=width**-0.5 if scale is None else scale,
    )
    return out.unflatten(0, (batch, tokens))


def usual_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> Tensor:
    """What the library's own computes. query, key and value are [batch, heads, tokens, width]."""
    if attention_mask is None and _suits_native_op(module, query, key, value, options):
        return _native_attention(query, key, value, options.get("scaling"))
    out, _ = _library_attention(module, query, key, value, attention_mask, **options)
    return out


def _attention(module: nn.Module, *arguments: Any, **options: Any) -> tuple[Tensor, None]:
    modules, attend = _replacement.get() or ((), usual_attention)
    return (attend if module in modules else usual_attention)(module, *arguments, **options), None


def register() -> None:
    AttentionInterface.register(NAME, _attention)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()[LIBRARY_NAME])
