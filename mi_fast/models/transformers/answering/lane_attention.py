"""Attention of one pass's new tokens to the slots of their lanes."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels.attention import cross_attention
from mi_fast.kernels.segments import Segments
from mi_fast.models.transformers.answering.attention import has_native_op

_MOST_FOLDED_QUERIES = 64  # Up to this, heads that share their keys are folded into one, which copies no keys.
_MOST_NATIVE_SCORES = 1 << 26  # The native op takes a copy of the mask for each head.
_HIDDEN = -1e30  # The native op's bias must be finite.


def _segments(lengths: np.ndarray) -> Segments:
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return Segments(torch.from_numpy(starts), offsets=None, longest=int(lengths.max()))


class LaneAttention:
    """For tokens in the order of their lanes, and within a lane in the order of their slots.

    lanes, slots: [tokens]; sees: bool [tokens, the slots in use];
    depths: [lanes, all slots], of the token in each slot.
    """

    def __init__(
        self, lanes: np.ndarray, slots: np.ndarray, sees: np.ndarray, depths: np.ndarray, device: torch.device
    ) -> None:
        self._lanes = lanes
        self._slots = slots
        self._sees = sees
        self._depths = depths
        self._counts = np.bincount(lanes, minlength=len(depths))
        places = np.arange(len(lanes)) - np.searchsorted(lanes, lanes)  # Among the new tokens of the same lane.
        self._lane_index, self._slot_index, self._place_index = torch.from_numpy(np.stack([lanes, slots, places])).to(
            device
        )
        self._masks: dict[tuple[object, ...], Tensor] = {}  # Most layers have the same.

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, pool: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """query, key, value: [tokens, heads, width]. The last two go into `pool`, [lanes, slots, 2, heads, width]."""
        pool[self._lane_index, self._slot_index] = torch.stack([key, value], dim=1)
        is_native = has_native_op(query) and self._sees.size * key.shape[1] <= _MOST_NATIVE_SCORES
        attend = self._packed if is_native else self._padded
        return attend(query, pool, query.shape[-1] ** -0.5 if scale is None else scale, window)

    def _mask(self, window: int | None, like: Tensor, hidden: float) -> Tensor:
        """[tokens, the slots in use], to be added to the scores."""
        sees = self._sees
        if window:
            own_depths = self._depths[self._lanes, self._slots]
            sees = sees & (own_depths[:, None] - self._depths[self._lanes, : sees.shape[1]] < window)
        return like.new_zeros(sees.shape).masked_fill_(torch.from_numpy(~sees).to(like.device), hidden)

    @cached_property
    def _key_segments(self) -> Segments:
        """Two for each lane: its slots that any new token may see, and the rest."""
        seen = np.zeros(len(self._depths), dtype=int)
        np.maximum.at(seen, self._lanes, self._slots + 1)
        return _segments(np.stack([seen, self._depths.shape[1] - seen], axis=1).ravel())

    def _packed(self, query: Tensor, pool: Tensor, scale: float, window: int | None) -> Tensor:
        """On a CPU: no padding, and nothing for lanes that have finished."""
        tokens, heads, width = query.shape
        _, slots, _, key_heads, _ = pool.shape
        folds = heads // key_heads  # Heads that share their keys become neighbouring queries.
        if ("packed", window, key_heads) not in self._masks:
            mask = F.pad(self._mask(window, query, _HIDDEN), (0, slots - self._sees.shape[1]))
            self._masks["packed", window, key_heads] = mask.expand(key_heads, -1, -1).contiguous()
        out = cross_attention(
            query.unflatten(1, (key_heads, folds)).transpose(1, 2).flatten(0, 1),
            pool.flatten(0, 1),
            bias=self._masks["packed", window, key_heads],
            bias_rows=torch.arange(tokens * folds, dtype=torch.int32) // folds,
            queries=_segments(np.stack([self._counts * folds, np.zeros_like(self._counts)], axis=1).ravel()),
            keys=self._key_segments,
            scale=scale,
        )
        return out.view(tokens, folds, key_heads, width).transpose(1, 2).flatten(1, 2)

    def _padded(self, query: Tensor, pool: Tensor, scale: float, window: int | None) -> Tensor:
        """With torch's own attention, a lane to each entry of its batch."""
        _, heads, width = query.shape
        lanes = len(pool)
        queries = int(self._counts.max())
        keys, values = pool[:, : self._sees.shape[1]].permute(2, 0, 3, 1, 4)
        by_lane = query.new_zeros(lanes, heads, queries, width)
        by_lane[self._lane_index, :, self._place_index] = query
        folds = heads // keys.shape[1]
        if queries > _MOST_FOLDED_QUERIES and folds > 1:  # The folded mask would be larger than a copy of the keys.
            keys = keys.repeat_interleave(folds, dim=1)
            values = values.repeat_interleave(folds, dim=1)
            folds = 1
        if ("padded", window, folds) not in self._masks:
            mask = query.new_zeros(lanes, queries, keys.shape[2])  # Rows of padding see everything.
            mask[self._lane_index, self._place_index] = self._mask(window, query, -torch.inf)
            self._masks["padded", window, folds] = mask.repeat(1, folds, 1)[:, None]
        folded = by_lane.view(lanes, heads // folds, folds * queries, width)
        out = F.scaled_dot_product_attention(folded, keys, values, self._masks["padded", window, folds], scale=scale)
        return out.reshape(lanes, heads, queries, width)[self._lane_index, :, self._place_index]
