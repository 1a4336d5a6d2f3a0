"""Attention over packed sequences, with a learned bias that the whole batch shares.

    out = softmax(scale * q k^T + bias[head, query's bias row, key's bias index]) v

Padding rows, and queries whose segment has no keys, give zeros and pass no gradient. The bias must be finite.
"""

from itertools import pairwise
from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels import attention_native, backend
from mi_fast.kernels.checks import expect, tracks_gradients
from mi_fast.kernels.modes import Backend
from mi_fast.kernels.segments import Pattern, Segments, packed_slots, padded_rows

BIAS_ALIGNMENT = 64

# From this many scores a head, a CPU loses more to padding and to a per-sample copy of the bias than to a Python loop.
LOOP_FROM_SCORES = 128 * 128


def bias_side(length: int, device: torch.device | str) -> int:
    """The side to give a bias whose indices stay below `length`."""
    if "triton" in (backend.choose("self_attention", device), backend.choose("cross_attention", device)):
        return ceil(length / BIAS_ALIGNMENT) * BIAS_ALIGNMENT
    return length


def self_attention(qkv: Tensor, bias: Tensor, segments: Segments, scale: float, *, causal: bool = False) -> Tensor:
    """qkv: [tokens, 3, H, D]; bias: [H, L, L] with L from `bias_side`. Returns [tokens, H, D].

    A row's bias index is its segment's offset plus its position there, and must be below L.
    """
    expect("qkv", qkv, (None, 3, None, None))
    expect("bias", bias, (qkv.shape[2], bias.shape[-1], bias.shape[-1]))
    _check_side(bias, segments)
    chosen = backend.choose("self_attention", qkv.device, qkv.dtype)
    pattern = Pattern(queries=segments, keys=segments, bias_rows=None, scale=scale, causal=causal)
    return _attend(qkv, kv=None, bias=bias, pattern=pattern, chosen=chosen)


def cross_attention(
    q: Tensor, kv: Tensor, bias: Tensor, bias_rows: Tensor, queries: Segments, keys: Segments, scale: float
) -> Tensor:
    """q: [N, H, D]; kv: [M, 2, H, D]; bias: [H, R, L] with L from `bias_side`; bias_rows: int32 [N]. Returns [N, H, D].

    Query n of segment b sees key j of segment b with bias[:, bias_rows[n], keys.offsets[b] + j].
    Bias rows may repeat. `queries.offsets` is not used.
    """
    expect("q", q, (None, None, None))
    expect("kv", kv, (None, 2, *q.shape[1:]), q.dtype)
    expect("bias", bias, (q.shape[1], None, None))
    expect("bias_rows", bias_rows, (len(q),), torch.int32)
    if queries.count != keys.count:
        raise ValueError(f"there are {queries.count} segments of queries but {keys.count} of keys")
    _check_side(bias, keys)
    chosen = backend.choose("cross_attention", q.device, q.dtype)
    pattern = Pattern(queries=queries, keys=keys, bias_rows=bias_rows, scale=scale, causal=False)
    return _attend(q, kv=kv, bias=bias, pattern=pattern, chosen=chosen)


def _attend(q_or_qkv: Tensor, kv: Tensor | None, bias: Tensor, pattern: Pattern, chosen: Backend) -> Tensor:
    if chosen == "native":
        return attention_native.Attention.apply(q_or_qkv, kv, bias, pattern)
    if chosen == "triton":
        from mi_fast.kernels.attention_triton import Attention

        return Attention.apply(q_or_qkv, kv, bias, pattern)
    q, k, v = q_or_qkv.unbind(1) if kv is None else (q_or_qkv, *kv.unbind(1))
    return reference(q, k, v, bias, pattern)


def _check_side(bias: Tensor, keys: Segments) -> None:
    if bias.shape[-1] < keys.longest:
        raise ValueError(f"the bias covers {bias.shape[-1]} keys, but a segment may have {keys.longest}")


def reference(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, pattern: Pattern) -> Tensor:
    """Both kinds of attention."""
    bias = bias.to(q.dtype)
    if pattern.causal:
        is_later = torch.ones_like(bias[0], dtype=torch.bool).triu(1)
        bias = bias.masked_fill(is_later, -torch.inf)
    scores = min(pattern.queries.longest, len(q)) * min(pattern.keys.longest, len(k))
    if scores == 0:
        # The empty sums tie the result to every input, so that each gets a gradient of zeros.
        return torch.zeros_like(q) + sum(tensor[:0].sum() for tensor in (q, k, v, bias))
    if q.is_cpu and scores >= LOOP_FROM_SCORES:
        return _segment_by_segment(q, k, v, bias, pattern)
    return _padded(q, k, v, bias, pattern)


def _dense(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float) -> Tensor:
    """q, k, v and the result: [B, length, H, D]; bias: [B, H, queries, keys]."""
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    if tracks_gradients(q, k, v, bias):  # PyTorch's fused CPU kernel has no bias gradient.
        weights = torch.add(bias, q @ k.mT, alpha=scale).softmax(-1)
        return (weights @ v).transpose(1, 2)
    return F.scaled_dot_product_attention(q, k, v, bias.detach(), scale=scale).transpose(1, 2)


def _split(rows: Tensor, segments: Segments) -> tuple[Tensor, ...]:
    """Each segment's rows, then the padding."""
    bounds = [*segments.starts.tolist(), len(rows)]
    return rows.split([end - first for first, end in pairwise(bounds)])


def _segment_by_segment(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, pattern: Pattern) -> Tensor:
    """Reads the lengths on the host, so it serves only the CPU."""
    keys = pattern.keys
    q_parts = _split(q, pattern.queries)
    k_parts = _split(k, keys)
    v_parts = _split(v, keys)
    row_parts = None if pattern.bias_rows is None else _split(pattern.bias_rows, pattern.queries)
    offsets = [0] * keys.count if keys.offsets is None else keys.offsets.tolist()

    outputs = []
    for segment, offset in enumerate(offsets):
        span = slice(offset, offset + len(k_parts[segment]))
        window = bias[:, span, span] if row_parts is None else bias[:, :, span].index_select(1, row_parts[segment])
        own_q, own_k, own_v = (parts[segment][None] for parts in (q_parts, k_parts, v_parts))  # A batch of one.
        outputs.append(_dense(own_q, own_k, own_v, window[None], pattern.scale)[0])
    padding = torch.zeros_like(q_parts[-1])
    return torch.cat([*outputs, padding])


def _bias_windows(bias: Tensor, pattern: Pattern, query_index: Tensor) -> Tensor:
    """Each segment's part of the bias, [B, H, queries, keys]; without B if all have the same."""
    keys = pattern.keys
    if pattern.bias_rows is None and keys.offsets is None:
        return bias[:, : keys.longest, : keys.longest]
    heads, height, side = bias.shape
    columns = torch.arange(keys.longest, device=bias.device)[None]
    if keys.offsets is not None:
        columns = (columns + keys.offsets[:, None]).clamp(max=side - 1)
    rows = columns if pattern.bias_rows is None else pattern.bias_rows[query_index].long().clamp(0, height - 1)
    cells = rows[:, :, None] * side + columns[:, None, :]
    windows = bias.flatten(1).gather(1, cells.view(1, -1).expand(heads, -1))
    return windows.view(heads, *cells.shape).transpose(0, 1)


def _padded(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, pattern: Pattern) -> Tensor:
    """Pads every segment to the longest, attends in one batch, and packs the result again."""

    def pad(rows: Tensor, index: Tensor) -> Tensor:
        return rows.index_select(0, index.flatten()).unflatten(0, index.shape)

    queries = pattern.queries
    key_index, key_valid = padded_rows(pattern.keys)
    query_index = key_index
    if queries is not pattern.keys:
        query_index, _ = padded_rows(queries)
    windows = _bias_windows(bias, pattern, query_index)

    # A segment without keys attends to a stand-in, which keeps its softmax finite, and is zeroed afterwards.
    has_keys = key_valid[:, :1]
    key_mask = q.new_zeros(key_valid.shape).masked_fill_(has_keys & ~key_valid, -torch.inf)
    out = _dense(
        q=pad(q, query_index),
        k=pad(k, key_index),
        v=pad(v, key_index),
        bias=windows + key_mask[:, None, None],
        scale=pattern.scale,
    )

    slots, valid = packed_slots(queries, len(q))
    valid = valid & has_keys[slots // queries.longest, 0]
    return out.flatten(0, 1).index_select(0, slots).masked_fill(~valid[:, None, None], 0)
