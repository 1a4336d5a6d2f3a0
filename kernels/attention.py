"""Attention over packed sequences, with a learned bias that the whole batch shares.

    out = softmax(scale * q k^T + bias[head, query's bias row, key's bias index]) v

Padding rows, and queries whose segment has no keys, give zeros and pass no gradient. The bias must be finite.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels import attention_native, backend
from mi_fast.kernels.checks import expect, tracks_gradients
from mi_fast.kernels.segments import Segments, packed_slots, padded_rows

BIAS_ALIGNMENT = 64

# From this many scores a head, a CPU loses more to padding and to a per-sample copy of the bias than to a Python loop.
LOOP_FROM_SCORES = 128 * 128


def bias_side(length: int, device: torch.device | str) -> int:
    """The side to give a bias whose indices stay below `length`."""
    if "triton" in (backend.choose("self_attention", device), backend.choose("cross_attention", device)):
        return -(-length // BIAS_ALIGNMENT) * BIAS_ALIGNMENT
    return length


def self_attention(qkv: Tensor, bias: Tensor, segments: Segments, scale: float, *, causal: bool = False) -> Tensor:
    """qkv: [tokens, 3, H, D]; bias: [H, L, L] with L from `bias_side`. Returns [tokens, H, D].

    A row's bias index is its segment's offset plus its position there, and must be below L.
    """
    expect("qkv", qkv, (None, 3, None, None))
    expect("bias", bias, (qkv.shape[2], bias.shape[-1], bias.shape[-1]))
    _check_side(bias, segments)
    chosen = backend.choose("self_attention", qkv.device, qkv.dtype)
    if chosen == "native":
        return attention_native.Attention.apply(qkv, None, bias, None, segments, segments, scale, causal)
    if chosen == "triton":
        from mi_fast.kernels.attention_triton import Attention

        return Attention.apply(qkv, None, bias, None, segments, segments, scale, causal)
    q, k, v = qkv.unbind(1)
    return reference(q, k, v, bias, None, segments, segments, scale, causal)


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
    if chosen == "native":
        return attention_native.Attention.apply(q, kv, bias, bias_rows, queries, keys, scale, False)
    if chosen == "triton":
        from mi_fast.kernels.attention_triton import Attention

        return Attention.apply(q, kv, bias, bias_rows, queries, keys, scale, False)
    k, v = kv.unbind(1)
    return reference(q, k, v, bias, bias_rows, queries, keys, scale, False)


def _check_side(bias: Tensor, keys: Segments) -> None:
    if bias.shape[-1] < keys.longest:
        raise ValueError(f"the bias covers {bias.shape[-1]} keys, but a segment may have {keys.longest}")


def reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    bias_rows: Tensor | None,
    queries: Segments,
    keys: Segments,
    scale: float,
    causal: bool,
) -> Tensor:
    """Both kinds of attention. Without `bias_rows`, the queries' bias indices are the keys'."""
    bias = bias.to(q.dtype)
    if causal:
        bias = bias.masked_fill(torch.ones_like(bias[0], dtype=torch.bool).triu(1), -torch.inf)
    scores = min(queries.longest, len(q)) * min(keys.longest, len(k))
    if scores == 0:
        return torch.zeros_like(q) + sum(tensor[:0].sum() for tensor in (q, k, v, bias))
    attend = _segment_by_segment if q.is_cpu and scores >= LOOP_FROM_SCORES else _padded
    return attend(q, k, v, bias, bias_rows, queries, keys, scale)


def _dense(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float) -> Tensor:
    """q, k, v and the result: [B, length, H, D]; bias: [B, H, queries, keys]."""
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    if tracks_gradients(q, k, v, bias):  # PyTorch's fused CPU kernel has no bias gradient.
        return (torch.add(bias, q @ k.mT, alpha=scale).softmax(-1) @ v).transpose(1, 2)
    return F.scaled_dot_product_attention(q, k, v, bias.detach(), scale=scale).transpose(1, 2)


def _segment_by_segment(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    bias_rows: Tensor | None,
    queries: Segments,
    keys: Segments,
    scale: float,
) -> Tensor:
    """Reads the lengths on the host, so it serves only the CPU."""

    def split(rows: Tensor, segments: Segments) -> tuple[Tensor, ...]:
        return rows.split([end - first for first, end in pairwise([*segments.starts.tolist(), len(rows)])])

    q_parts, k_parts, v_parts = split(q, queries), split(k, keys), split(v, keys)
    row_parts = None if bias_rows is None else split(bias_rows, queries)
    outputs = []
    for b, offset in enumerate([0] * keys.count if keys.offsets is None else keys.offsets.tolist()):
        span = slice(offset, offset + len(k_parts[b]))
        window = bias[:, span, span] if row_parts is None else bias[:, :, span].index_select(1, row_parts[b])
        outputs.append(_dense(q_parts[b][None], k_parts[b][None], v_parts[b][None], window[None], scale)[0])
    return torch.cat([*outputs, torch.zeros_like(q_parts[-1])])


def _padded(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    bias_rows: Tensor | None,
    queries: Segments,
    keys: Segments,
    scale: float,
) -> Tensor:
    def pad(rows: Tensor, index: Tensor) -> Tensor:
        return rows.index_select(0, index.flatten()).unflatten(0, index.shape)

    key_index, key_valid = padded_rows(keys)
    query_index = key_index if queries is keys else padded_rows(queries)[0]
    heads, _, side = bias.shape
    if bias_rows is None and keys.offsets is None:
        windows = bias[:, : keys.longest, : keys.longest]
    else:
        columns = torch.arange(keys.longest, device=q.device)[None]
        if keys.offsets is not None:
            columns = (columns + keys.offsets[:, None]).clamp(max=side - 1)
        rows = columns if bias_rows is None else bias_rows[query_index].long().clamp(0, bias.shape[1] - 1)
        cells = rows[:, :, None] * side + columns[:, None, :]
        windows = bias.flatten(1).gather(1, cells.view(1, -1).expand(heads, -1)).view(heads, *cells.shape)
        windows = windows.transpose(0, 1)
    # A segment without keys attends to a stand-in, which keeps its softmax finite, and is zeroed afterwards.
    has_keys = key_valid[:, :1]
    key_mask = q.new_zeros(key_valid.shape).masked_fill_(has_keys & ~key_valid, -torch.inf)
    out = _dense(pad(q, query_index), pad(k, key_index), pad(v, key_index), windows + key_mask[:, None, None], scale)
    slots, valid = packed_slots(queries, len(q))
    valid = valid & has_keys[slots // queries.longest, 0]
    return out.flatten(0, 1).index_select(0, slots).masked_fill(~valid[:, None, None], 0)
