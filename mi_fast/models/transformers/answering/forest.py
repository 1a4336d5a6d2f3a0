"""Runs the language model on trees of tokens, in which each token sees its ancestors and nothing else.

A *lane* holds one head and the tree that grows from it: the endings of some prompts, their options and their answers.
New tokens of all lanes pass the model end to end, without padding. Only attention lays them out by lane.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from mi_fast.models.transformers.answering.attention import replacing_attention
from mi_fast.models.transformers.answering.heads import Head
from mi_fast.models.transformers.answering.lane_attention import LaneAttention
from mi_fast.models.transformers.chat_template import Ids

_SLOT_ALIGNMENT = 16  # A GPU's fused attention wants masks of such widths.
_SPARE_SLOTS = 128


class Node(NamedTuple):
    """A token, in a slot of its lane."""

    lane: int
    sees: int  # A bit for each slot that it attends to.
    depth: int  # How many tokens come before it.

    @property
    def slot(self) -> int:
        return self.sees.bit_length() - 1


class Forest:
    """A lane for each of `heads`. Add nodes, and then `run` them."""

    def __init__(self, model: PreTrainedModel, layers: frozenset[nn.Module], heads: Sequence[Head]) -> None:
        self._model = model
        self._layers = layers
        self._heads = heads
        self._used = [head.length for head in heads]  # Slots, by lane.
        self._depths = np.tile(np.arange(max(self._used), dtype=np.int32), (len(heads), 1))  # By lane and slot.
        self._pools: dict[nn.Module, Tensor] = {}  # Each layer's keys and values, [lanes, slots, 2, heads, width].
        self._pending: dict[tuple[Node, int], Node] = {}  # By parent and token, so that equal beginnings merge.

    @property
    def pending(self) -> int:
        return len(self._pending)

    @property
    def bytes_per_slot(self) -> int:
        """Known after a pass."""
        return sum(pool[0, 0].nbytes for pool in self._pools.values())

    @property
    def layers_run(self) -> set[nn.Module]:
        return set(self._pools)

    def root(self, lane: int) -> Node:
        """The last token of the lane's head."""
        length = self._heads[lane].length
        return Node(lane, sees=(1 << length) - 1, depth=length - 1)

    def add(self, parent: Node, tokens: Ids) -> list[Node]:
        """The nodes of those tokens, one after the other, below `parent`."""
        lane = parent.lane
        nodes = []
        for token in tokens:
            node = self._pending.get((parent, token))
            if node is None:
                node = Node(lane, parent.sees | 1 << self._used[lane], parent.depth + 1)
                self._pending[parent, token] = node
                self._used[lane] += 1
            nodes.append(node)
            parent = node
        return nodes

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Nodes that are added inside give their slots back afterwards."""
        used = list(self._used)
        yield
        self._used = used

    def run(self, wanted: Sequence[Node]) -> Tensor:
        """Runs the nodes added since the last pass. Returns the log-probabilities after the `wanted` ones of them."""
        tokens = {node: token for (_, token), node in self._pending.items()}
        nodes = sorted(tokens)  # By lane, and then by slot.
        rows = {node: row for row, node in enumerate(nodes)}
        self._pending = {}
        attention = self._attention_of(nodes)

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Tensor:
            query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))
            pool = self._pool(layer, like=key)
            return attention(query, key, value, pool, options.get("scaling"), options.get("sliding_window"))[None]

        device = self._model.device
        with replacing_attention(self._layers, attend):
            logits = self._model(
                input_ids=torch.tensor([[tokens[node] for node in nodes]], device=device),
                position_ids=torch.tensor([[self._position(node) for node in nodes]], device=device),
                attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),  # So that it makes none.
                logits_to_keep=torch.tensor([rows[node] for node in wanted], device=device),
                use_cache=False,
            ).logits
        return logits[0].log_softmax(dim=1, dtype=torch.float32)

    def _position(self, node: Node) -> int:
        head = self._heads[node.lane]
        return head.next_position + node.depth - head.length

    def _attention_of(self, nodes: Sequence[Node]) -> LaneAttention:
        lanes, slots, depths = np.array([(node.lane, node.slot, node.depth) for node in nodes]).T
        in_use = math.ceil(max(self._used) / _SLOT_ALIGNMENT) * _SLOT_ALIGNMENT
        if in_use > self._depths.shape[1]:
            self._depths = np.pad(self._depths, ((0, 0), (0, in_use + _SPARE_SLOTS - self._depths.shape[1])))
        self._depths[lanes, slots] = depths
        bits = np.frombuffer(b"".join(node.sees.to_bytes(in_use // 8, "little") for node in nodes), np.uint8)
        sees = np.unpackbits(bits, bitorder="little").view(bool).reshape(len(nodes), in_use)
        return LaneAttention(lanes, slots, sees, self._depths, self._model.device)

    def _pool(self, layer: nn.Module, like: Tensor) -> Tensor:
        """With room for all slots. A new one gets the heads' keys and values."""
        lanes, slots = self._depths.shape
        earlier = self._pools.get(layer)
        if earlier is not None and earlier.shape[1] == slots:
            return earlier
        pool = self._pools[layer] = like.new_zeros(lanes, slots, 2, *like.shape[1:])
        if earlier is not None:
            pool[:, : earlier.shape[1]] = earlier
            return pool
        for lane, head in enumerate(self._heads):
            if head.length:
                pool[lane, : head.length] = head.states[layer]
        return pool
