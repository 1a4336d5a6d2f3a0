"""The decoder's attention over the encoder's output, in two forms that give the same result.

Projecting the encoder's output to keys and values costs as much as attending to its full width with `head_width`
queries a sample. So with fewer queries than that, the key projection is absorbed into the queries, and the value
projection follows the weighted sum: the output is never projected, and decoding needs no cache for it.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels.absorbed_attention import Places, SharedSums, absorbed_attention
from mi_fast.kernels.attention import cross_attention
from mi_fast.kernels.gradients import GradientSum
from mi_fast.kernels.segments import Segments, packed_slots, padded_rows
from mi_fast.models.ofa.network.architecture import Architecture
from mi_fast.models.ofa.network.encoder import Memory
from mi_fast.models.ofa.network.layers import Attention, Branch, Projection


class PaddedMemory(NamedTuple):
    """Each sample's states at the indices of their positions, so that one bias serves all samples."""

    states: Tensor  # [samples, side, width]
    hidden: Tensor  # bool [samples, side]: where the sample has no token

    @staticmethod
    def of(memory: Memory) -> "PaddedMemory":
        within = torch.arange(len(memory.positions), device=memory.states.device)
        if memory.offsets is not None:
            within = within - memory.offsets[:, None]
        rows = memory.starts[:-1, None] + within
        present = (within >= 0) & (rows < memory.starts[1:, None])
        # Hidden places take some neighbour's row. All on one row, their zero gradients would queue for its atomics.
        states = memory.states.index_select(0, rows.flatten() % len(memory.states))
        return PaddedMemory(states.unflatten(0, rows.shape), ~present)

    def masked_bias(self, bias: Tensor) -> Tensor:
        """[heads, samples, queries, side] to [samples, queries * heads, side]; either may have 1 for `samples`."""
        lowest = torch.finfo(bias.dtype).min / 2  # Finite, so that an empty sample gives no NaN.
        return torch.where(self.hidden[:, None], lowest, bias.permute(1, 2, 0, 3).flatten(1, 2))


class Absorbed(NamedTuple):
    states: Tensor  # [samples, side, width]
    bias: Tensor  # [samples, queries * heads, side]
    places: Places | None = None  # None if all samples have equally many queries.
    sums: SharedSums | None = None


class Projected(NamedTuple):
    memory: Memory
    bias: Tensor  # [heads, decoder positions, side]
    positions: Tensor
    queries: Segments


def cross_context(
    memory: Memory, bias: Tensor, positions: Tensor, queries: Segments, limit: int
) -> Absorbed | Projected:
    """What all layers share. `positions` are the queries' rows in `bias`; up to `limit` a sample are absorbed."""
    if queries.longest > limit:
        return Projected(memory, bias, positions, queries)
    padded = PaddedMemory.of(memory)
    rows, _ = padded_rows(queries)
    heads, _, side = bias.shape
    own_bias = F.embedding(positions[rows], bias.transpose(0, 1).flatten(1)).view(*rows.shape, heads, side)
    slots, _ = packed_slots(queries, len(positions))
    masked_bias = padded.masked_bias(own_bias.permute(2, 0, 1, 3))
    sums = SharedSums(states=GradientSum(), bias=GradientSum())
    return Absorbed(
        states=sums.states.watch(padded.states),
        bias=sums.bias.watch(masked_bias),
        places=Places(rows=rows.flatten(), slots=slots),
        sums=sums,
    )


class CrossAttention(Attention):
    def __init__(self, size: Architecture) -> None:
        super().__init__(size)
        self.q_proj = Projection(size.width, size.width)
        self.kv_proj = Projection(size.width, size.width, parts=2)

    def forward(self, x: Tensor, context: Absorbed | Projected) -> Branch:
        q = self.q_proj(x).unflatten(1, (self.heads, self.head_width))
        if isinstance(context, Absorbed):
            states, bias, places, sums = context
            kv_weight = self.kv_proj.merged_weight()
            attended = absorbed_attention(q, kv_weight, self.kv_proj.bias, states, bias, places, self.scale, sums)
            return self.project_out(attended)
        memory, bias, positions, queries = context
        kv = self.kv_proj(memory.states).unflatten(1, (2, self.heads, self.head_width))
        return self.project_out(cross_attention(q, kv, bias, positions, queries, memory.segments, self.scale))
