"""Cross-attention that never projects the encoder's states, for samples with few queries.

The key projection is absorbed into the queries, which makes them as wide as the states. The value projection follows
the weighted sum. The key bias adds the same amount to all of a query's scores, so it drops out.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.batched_product import batched_product
from mi_fast.kernels.checks import expect
from mi_fast.kernels.gradients import GradientSum


class Places(NamedTuple):
    """Where packed queries go when every sample gets equally many slots."""

    rows: Tensor  # long [samples * queries]: each slot's packed row. An empty slot names any row.
    slots: Tensor  # long [packed rows]: each row's slot. A padding row names any slot.


class SharedSums(NamedTuple):
    """For states and a bias that several calls read, after each has gone through its sum's `watch`."""

    states: GradientSum
    bias: GradientSum


def absorbed_attention(
    q: Tensor,
    kv_weight: Tensor,
    kv_bias: Tensor,
    states: Tensor,
    bias: Tensor,
    places: Places | None,
    scale: float,
    sums: SharedSums | None = None,
) -> Tensor:
    """q and the result: [N, H, D]; kv_weight: [2 * H * D, W]; kv_bias: [2 * H * D]; states: [samples, side, W].

    bias: [samples, queries * H, side], finite, with the mask in it. Without `places`, N is samples * queries.
    A padding row's result is finite but means nothing, and its gradient must be zero.
    """
    expect("q", q, (None, None, None))
    expect("states", states, (None, None, None), q.dtype)
    count, heads, head_width = q.shape
    samples, side, width = states.shape
    expect("kv_weight", kv_weight, (2 * heads * head_width, width), q.dtype)
    expect("kv_bias", kv_bias, (2 * heads * head_width,), q.dtype)
    if places is not None:
        expect("places.rows", places.rows, (None,), torch.long)
        expect("places.slots", places.slots, (count,), torch.long)
    slot_count = count if places is None else len(places.rows)
    if slot_count % samples:
        raise ValueError(f"{slot_count} queries cannot be shared evenly among {samples} samples")
    expect("bias", bias, (samples, slot_count // samples * heads, side), q.dtype)
    if backend.choose("absorbed_attention", q.device) == "triton":
        from mi_fast.kernels.absorbed_attention_triton import AbsorbedAttention

        return AbsorbedAttention.apply(q, kv_weight, kv_bias, states, bias, places, scale, sums)
    return reference(q, kv_weight, kv_bias, states, bias, places, scale)


def reference(
    q: Tensor, kv_weight: Tensor, kv_bias: Tensor, states: Tensor, bias: Tensor, places: Places | None, scale: float
) -> Tensor:
    _, heads, head_width = q.shape
    samples, _, width = states.shape
    key_weight, value_weight = kv_weight.reshape(2, heads, head_width, width)
    value_bias = kv_bias.reshape(2, heads, 1, head_width)[1]
    if places is not None:
        q = q.index_select(0, places.rows)
    wide_by_head = batched_product(q.transpose(0, 1), key_weight)
    wide = wide_by_head.transpose(0, 1).reshape(samples, -1, width)  # [samples, queries * H, W]
    weights = batched_product(wide, states.mT, bias, scale=scale).softmax(-1)
    summed = batched_product(weights, states).view(-1, heads, width)
    attended = batched_product(summed.transpose(0, 1), value_weight.mT, value_bias).transpose(0, 1)
    return attended if places is None else attended.index_select(0, places.slots)
