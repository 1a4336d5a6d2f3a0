"""Runs the language model on trees of tokens, in which each token sees its ancestors and nothing else.

A *lane* holds one head and the tree that grows from it: the endings of some prompts, their options and their answers.
New tokens of all lanes pass the model end to end, without padding. Only attention lays them out by lane.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel

from mi_fast.models.transformers.answering.attention import replacing_attention
from mi_fast.models.transformers.answering.heads import Head
from mi_fast.models.transformers.chat_template import Ids

_SLOT_ALIGNMENT = 16  # A GPU's fused attention wants masks of such widths.
_SPARE_SLOTS = 128
_MOST_FOLDED_QUERIES = 64  # Up to this, heads that share their keys are folded into one, which copies no keys.


class Node(NamedTuple):
    """A token, in a slot of its lane."""

    lane: int
    sees: int  # A bit for each slot that it attends to.
    depth: int  # How many tokens come before it.
    number: int  # Among all nodes that were ever added. It finds the node's row in its pass.


class _Layout:
    """Where the tokens of one pass lie, as attention needs it."""

    def __init__(self, nodes: Sequence[Node], depths: np.ndarray, device: torch.device) -> None:
        lanes = np.array([node.lane for node in nodes])
        slots = np.array([node.sees.bit_length() - 1 for node in nodes])
        first_slots = np.full(len(depths), slots.max())
        np.minimum.at(first_slots, lanes, slots)
        places = slots - first_slots[lanes]  # Among the new tokens of the same lane.
        self.queries = int(places.max()) + 1
        self.keys = -(-(int(slots.max()) + 1) // _SLOT_ALIGNMENT) * _SLOT_ALIGNMENT
        self.lanes, self.slots, self.places = torch.from_numpy(np.stack([lanes, slots, places])).to(device)

        bits = np.frombuffer(b"".join(node.sees.to_bytes(self.keys // 8, "little") for node in nodes), np.uint8)
        self._sees = np.unpackbits(bits, bitorder="little").view(bool).reshape(len(nodes), self.keys)
        self._node_lanes = lanes
        self._node_depths = depths[lanes, slots]
        self._depths = depths
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    def mask(self, window: int | None, folds: int, like: Tensor) -> Tensor:
        """[lanes, 1, folds x queries, keys], to be added to the scores. Rows of padding see everything."""
        if (window, folds) not in self._masks:
            sees = self._sees
            if window:
                distances = self._node_depths[:, None] - self._depths[self._node_lanes, : self.keys]
                sees = sees & (distances < window)
            mask = like.new_zeros(len(self._depths), self.queries, self.keys)
            is_hidden = torch.from_numpy(~sees).to(like.device)
            mask[self.lanes, self.places] = like.new_zeros(sees.shape).masked_fill_(is_hidden, -torch.inf)
            self._masks[window, folds] = mask.repeat(1, folds, 1)[:, None]
        return self._masks[window, folds]


class Forest:
    """A lane for each of `heads`. Add nodes, and then `run` them."""

    def __init__(self, model: PreTrainedModel, layers: frozenset[nn.Module], heads: Sequence[Head]) -> None:
        self._model = model
        self._layers = layers
        self._heads = heads
        self._used = [head.length for head in heads]  # Slots, by lane.
        self._depths = np.tile(np.arange(max(self._used), dtype=np.int32), (len(heads), 1))  # By lane and slot.
        self._pools: dict[nn.Module, list[Tensor]] = {}  # Keys and values, [lanes, heads, slots, width].
        self._pending: dict[tuple[Node, int], Node] = {}  # By parent and token, so that equal beginnings merge.
        self._added = 0

    @property
    def pending(self) -> int:
        return len(self._pending)

    @property
    def bytes_per_slot(self) -> int:
        """Known after a pass."""
        return sum(pool[0, :, 0].numel() * pool.element_size() for pair in self._pools.values() for pool in pair)

    def root(self, lane: int) -> Node:
        """The last token of the lane's head."""
        length = self._heads[lane].length
        return Node(lane, sees=(1 << length) - 1, depth=length - 1, number=-1)

    def add(self, parent: Node, tokens: Ids) -> list[Node]:
        """The nodes of those tokens, one after the other, below `parent`."""
        lane = parent.lane
        nodes = []
        for token in tokens:
            node = self._pending.get((parent, token))
            if node is None:
                node = Node(lane, parent.sees | 1 << self._used[lane], parent.depth + 1, self._added)
                self._pending[parent, token] = node
                self._used[lane] += 1
                self._added += 1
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
        nodes = list(self._pending.values())
        tokens = [token for _, token in self._pending]
        self._pending = {}
        self._note_depths(nodes)
        positions = [
            node.depth + self._heads[node.lane].next_position - self._heads[node.lane].length for node in nodes
        ]
        device = self._model.device
        layout = _Layout(nodes, self._depths, device)

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Tensor:
            keys, values = self._store(layer, layout, key, value)
            return _attention(query, keys, values, layout, options.get("scaling"), options.get("sliding_window"))

        with replacing_attention(self._layers, attend):
            logits = self._model(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=torch.tensor([positions], device=device),
                attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),  # So that it makes none.
                logits_to_keep=torch.tensor([node.number - nodes[0].number for node in wanted], device=device),
                use_cache=False,
            ).logits
        return logits[0].log_softmax(dim=1, dtype=torch.float32)

    def _note_depths(self, nodes: Sequence[Node]) -> None:
        missing = max(self._used) + _SLOT_ALIGNMENT - self._depths.shape[1]
        if missing > 0:
            width = self._depths.shape[1] + missing + _SPARE_SLOTS
            width -= width % _SLOT_ALIGNMENT
            self._depths = np.pad(self._depths, ((0, 0), (0, width - self._depths.shape[1])))
        for node in nodes:
            self._depths[node.lane, node.sees.bit_length() - 1] = node.depth

    def _store(self, layer: nn.Module, layout: _Layout, key: Tensor, value: Tensor) -> list[Tensor]:
        """Puts the new keys and values into the layer's pools, and returns the part of those that is in use."""
        slots = self._depths.shape[1]
        if layer not in self._pools:
            self._pools[layer] = [self._new_pool(layer, part, like, slots) for part, like in enumerate((key, value))]
        pools = self._pools[layer]
        for part, new in enumerate((key, value)):
            if pools[part].shape[2] < slots:
                pools[part] = F.pad(pools[part], (0, 0, 0, slots - pools[part].shape[2]))
            pools[part][layout.lanes, :, layout.slots] = new[0].transpose(0, 1)
        return [pool[:, :, : layout.keys] for pool in pools]

    def _new_pool(self, layer: nn.Module, part: int, like: Tensor, slots: int) -> Tensor:
        _, heads, _, width = like.shape
        pool = like.new_zeros(len(self._heads), heads, slots, width)
        for lane, head in enumerate(self._heads):
            if head.length:
                pool[lane, :, : head.length] = head.states[layer][part]
        return pool


def _attention(
    query: Tensor, keys: Tensor, values: Tensor, layout: _Layout, scale: float | None, window: int | None
) -> Tensor:
    """query: [1, heads, tokens, width]; keys and values: [lanes, their heads, slots, width]."""
    _, heads, _, width = query.shape
    lanes, key_heads, _, _ = keys.shape
    by_lane = query.new_zeros(lanes, heads, layout.queries, width)
    by_lane[layout.lanes, :, layout.places] = query[0].transpose(0, 1)
    folds = heads // key_heads
    if layout.queries > _MOST_FOLDED_QUERIES and folds > 1:  # The folded mask would be larger than a copy of the keys.
        keys = keys.repeat_interleave(folds, dim=1)
        values = values.repeat_interleave(folds, dim=1)
        folds = 1
    folded = by_lane.view(lanes, heads // folds, folds * layout.queries, width)
    out = F.scaled_dot_product_attention(folded, keys, values, layout.mask(window, folds, query), scale=scale)
    return out.reshape(lanes, heads, layout.queries, -1)[layout.lanes, :, layout.places][None]
