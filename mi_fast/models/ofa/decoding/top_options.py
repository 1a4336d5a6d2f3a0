"""The exact best few options, by a best-first search that decodes only a part of their trie.

Decoding a node gives the log-probabilities of all edges that leave it. None is above zero, so the sum of an option's
known edges bounds its score from above. Each round decodes the options with the highest bounds, and the search ends
when no unfinished option can reach the best finished ones.

A pass of the decoder costs as much as a dozen more nodes in it, so a round takes several options of every sample,
and each round takes more than the last. Nothing stays on the device between rounds: a round decodes its options'
known ancestors again, which are few.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from mi_fast.models.answerer import best_first
from mi_fast.models.ofa.batches.batch import to_device
from mi_fast.models.ofa.decoding.options import OptionSet
from mi_fast.models.ofa.decoding.ranking import NODES_PER_PASS, into_passes, rank_options, require_finite
from mi_fast.models.ofa.decoding.tree_decoder import TreeDecoder
from mi_fast.models.ofa.decoding.tries import HostTrie, Nodes
from mi_fast.models.ofa.network.encoder import Memory

_ONE_PASS_NODES = 64  # Up to here, decoding a whole trie is as quick as two or three rounds of a search.
_MOST_PATH_ENTRIES = 1 << 24  # A whole trie takes nodes x depth of memory. Full ranking works in chunks.
_NODES_PER_WANTED_OPTION = 2
_SPARE_NODES = 8
_GROWTH = 4  # Even a search that rules nothing out then needs few rounds.


class _Part(NamedTuple):
    """What one round decodes of one trie. All are sorted numbers of that trie."""

    nodes: np.ndarray  # With all their ancestors.
    new_nodes: np.ndarray
    new_edges: np.ndarray  # All that leave `new_nodes`.


class _Search:
    """One sample's search."""

    def __init__(self, trie: HostTrie, top: int, most_nodes: int) -> None:
        self.trie = trie
        self._top = top
        self._most_nodes = most_nodes
        self._budget = 0  # Of new nodes. The first round knows no bounds, so it decodes just one option.
        # Both have one more entry, for the -1 that pads `option_edges`.
        self._edge_logprobs = np.zeros(len(trie.edge_nodes) + 1)
        self._is_unknown = np.append(np.ones(len(trie.edge_nodes), bool), False)

    def _bounds(self) -> np.ndarray:
        return self._edge_logprobs[self.trie.option_edges].sum(1)

    def _unknown_edges(self) -> np.ndarray:
        """How many each option has."""
        return self._is_unknown[self.trie.option_edges].sum(1)

    def next_part(self) -> _Part | None:
        """None once the best options are certain."""
        bounds = self._bounds()
        unknown = self._unknown_edges()
        finished = bounds[unknown == 0]
        to_beat = np.sort(finished)[-self._top] if len(finished) >= self._top else -np.inf
        # An option that can only tie still counts, since it may be the earlier one.
        candidates = np.flatnonzero((unknown > 0) & (bounds >= to_beat))
        if not len(candidates):
            return None

        candidates = candidates[best_first(bounds[candidates])]
        affordable = np.count_nonzero(unknown[candidates].cumsum() <= self._budget)
        least_budget = _NODES_PER_WANTED_OPTION * self._top + _SPARE_NODES
        self._budget = min(max(_GROWTH * self._budget, least_budget), self._most_nodes)
        return self._part_for(candidates[: max(affordable, 1)])

    def _part_for(self, options: np.ndarray) -> _Part:
        edge_nodes = self.trie.edge_nodes
        edges = self.trie.option_edges[options]
        unknown_edges = edges[self._is_unknown[edges]]
        real_edges = edges[edges >= 0]
        new_nodes = np.unique(edge_nodes[unknown_edges])
        return _Part(
            nodes=np.unique(edge_nodes[real_edges]),
            new_nodes=new_nodes,
            new_edges=np.flatnonzero(np.isin(edge_nodes, new_nodes)),
        )

    def learn(self, edges: np.ndarray, logprobs: np.ndarray) -> None:
        self._edge_logprobs[edges] = logprobs
        self._is_unknown[edges] = False

    def finished_logprobs(self) -> np.ndarray:
        """-inf for the options that were ruled out."""
        return np.where(self._unknown_edges() == 0, self._bounds(), -np.inf)


def _joined_nodes(tries: Sequence[HostTrie], parts: Sequence[_Part]) -> Nodes:
    """The parts' nodes, numbered across the batch."""
    counts = [len(part.nodes) for part in parts]
    starts = np.cumsum([0, *counts], dtype=np.int32)
    tokens = np.concatenate([trie.node_tokens[part.nodes] for trie, part in zip(tries, parts)])
    depths = np.concatenate([trie.node_depths[part.nodes] for trie, part in zip(tries, parts)])
    paths = np.full((len(tokens), depths.max() + 1), -1, np.int32)
    for trie, part, start in zip(tries, parts, starts):
        own = trie.paths[part.nodes, : paths.shape[1]]
        renumbered = start + np.searchsorted(part.nodes, own)
        paths[start : start + len(own), : own.shape[1]] = np.where(own >= 0, renumbered, -1)
    return Nodes(
        starts=torch.from_numpy(starts),
        tokens=torch.from_numpy(tokens),
        depths=torch.from_numpy(depths),
        paths=torch.from_numpy(paths),
        most=max(counts),
    )


def _decode(
    decoder: TreeDecoder, memory: Memory, tries: Sequence[HostTrie], parts: Sequence[_Part], codes: bool
) -> list[np.ndarray]:
    """The log-probabilities of each part's new edges, in one pass."""
    nodes = _joined_nodes(tries, parts)
    new_rows = []  # Of the new nodes, among all nodes of the pass.
    edge_rows = []  # Of each new edge's node, among the new nodes.
    edge_tokens = []
    new_so_far = 0
    for trie, part, start in zip(tries, parts, nodes.starts.tolist()):
        new_rows.append(start + np.searchsorted(part.nodes, part.new_nodes))
        edge_rows.append(new_so_far + np.searchsorted(part.new_nodes, trie.edge_nodes[part.new_edges]))
        edge_tokens.append(trie.edge_tokens[part.new_edges])
        new_so_far += len(part.new_nodes)

    def joined(arrays: list[np.ndarray]) -> torch.Tensor:
        return to_device(torch.from_numpy(np.concatenate(arrays)), memory.states.device)

    states = decoder.node_states(memory, to_device(nodes, memory.states.device), codes)
    logprobs = decoder.edge_logprobs(states[joined(new_rows)], joined(edge_rows), joined(edge_tokens)).cpu()
    require_finite(logprobs.numpy())
    return [own.numpy() for own in logprobs.split([len(part.new_edges) for part in parts])]


def _search_all(
    decoder: TreeDecoder, memory: Memory, searches: dict[int, _Search], codes: bool, nodes_per_pass: int
) -> None:
    """Runs the samples' searches side by side, to their ends."""
    going = list(searches)
    while going:
        parts = {}
        for sample in going:
            if part := searches[sample].next_part():
                parts[sample] = part
        going = list(parts)
        node_counts = [len(part.nodes) for part in parts.values()]
        for indices in into_passes(node_counts, nodes_per_pass, decoder.model.absorbed_queries):
            samples = [going[index] for index in indices]
            tries = [searches[sample].trie for sample in samples]
            found = _decode(decoder, memory.select(samples), tries, [parts[sample] for sample in samples], codes)
            for sample, logprobs in zip(samples, found):
                searches[sample].learn(parts[sample].new_edges, logprobs)


def _is_worth_searching(options: OptionSet, top: int) -> bool:
    nodes = 1 + options.total_tokens - len(options.tokens)  # An upper bound.
    return top < len(options.tokens) and nodes > _ONE_PASS_NODES and nodes * options.longest <= _MOST_PATH_ENTRIES


def top_options(
    decoder: TreeDecoder,
    memory: Memory,
    options_of_samples: Sequence[OptionSet],
    tops: Sequence[int | None],
    *,
    codes: bool = False,
    nodes_per_pass: int = NODES_PER_PASS,
) -> list[np.ndarray]:
    """What `rank_options` gives, with -inf outside each sample's `top` best options. None keeps them all."""
    searches: dict[int, _Search] = {}
    ranked_whole: list[int] = []
    for sample, (options, top) in enumerate(zip(options_of_samples, tops, strict=True)):
        if top is not None and _is_worth_searching(options, top):
            searches[sample] = _Search(options.trie, top, nodes_per_pass)
        else:
            ranked_whole.append(sample)

    _search_all(decoder, memory, searches, codes, nodes_per_pass)
    found = {sample: search.finished_logprobs() for sample, search in searches.items()}
    if ranked_whole:
        tokens = [options_of_samples[sample].tokens for sample in ranked_whole]
        whole = rank_options(decoder, memory.select(ranked_whole), tokens, codes=codes, nodes_per_pass=nodes_per_pass)
        found.update(zip(ranked_whole, whole))

    for sample, top in enumerate(tops):
        if top is not None:
            outside_top = best_first(found[sample])[top:]
            found[sample][outside_top] = -np.inf
    return [found[sample] for sample in range(len(tops))]
