"""Exact log-probabilities of options. Each prefix is decoded once, on one encoder output for all of a row's options."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F

from mi_fast.models.ofa.decoding.tree_decoder import TreeDecoder
from mi_fast.models.ofa.decoding.tries import Options, Tries
from mi_fast.models.ofa.network.encoder import Memory
from mi_fast.models.token_sampling import NOT_FINITE
from mi_fast.runtime.errors import UserError

NODES_PER_PASS = 16384


class _Chunk(NamedTuple):
    """Some of one sample's options."""

    sample: int
    options: list[int]
    nodes: int  # An upper bound.


def require_finite(logprobs: np.ndarray) -> None:
    if not np.isfinite(logprobs).all():
        raise UserError(NOT_FINITE)


def into_passes(node_counts: Sequence[int], limit: int, absorbed_limit: int) -> Iterator[list[int]]:
    """Groups the indices of some tries, so that each group has at most `limit` nodes or only one trie.

    Small tries go apart from large ones, which need the other form of cross-attention.
    """
    small = [index for index, count in enumerate(node_counts) if count <= absorbed_limit]
    large = [index for index, count in enumerate(node_counts) if count > absorbed_limit]
    for indices in (small, large):
        group: list[int] = []
        nodes = 0
        for index in indices:
            if group and nodes + node_counts[index] > limit:
                yield group
                group = []
                nodes = 0
            group.append(index)
            nodes += node_counts[index]
        if group:
            yield group


def _chunks(sample: int, options: Options, limit: int) -> Iterator[_Chunk]:
    """In sorted order, options with a common prefix are neighbours, and so mostly fall into one chunk."""
    chosen: list[int] = []
    nodes = 1  # The root.
    for index in sorted(range(len(options)), key=lambda index: options[index]):
        own_nodes = len(options[index]) - 1  # `</s>` is no input.
        if chosen and nodes + own_nodes > limit:
            yield _Chunk(sample, chosen, nodes)
            chosen = []
            nodes = 1
        chosen.append(index)
        nodes += own_nodes
    yield _Chunk(sample, chosen, nodes)


def rank_options(
    decoder: TreeDecoder,
    memory: Memory,
    options_of_samples: Sequence[Options],
    *,
    codes: bool = False,
    nodes_per_pass: int = NODES_PER_PASS,
) -> list[np.ndarray]:
    """For each sample, each option's sum over its tokens and `</s>` of the full-vocabulary log-softmax."""
    chunks: list[_Chunk] = []
    for sample, options in enumerate(options_of_samples):
        chunks += _chunks(sample, options, nodes_per_pass)
    logprobs = [np.empty(len(options)) for options in options_of_samples]

    node_counts = [chunk.nodes for chunk in chunks]
    for indices in into_passes(node_counts, nodes_per_pass, decoder.model.absorbed_queries):
        group = [chunks[index] for index in indices]
        tokens = []
        for chunk in group:
            tokens.append([options_of_samples[chunk.sample][index] for index in chunk.options])
        tries = Tries.build(tokens, memory.states.device)
        states = decoder.node_states(memory.select([chunk.sample for chunk in group]), tries.nodes, codes)
        edges = decoder.edge_logprobs(states, tries.edge_nodes, tries.edge_tokens)
        padded_edges = F.pad(edges.double(), (0, 1))  # The -1 that pads `option_edges` finds this zero.
        sums = padded_edges[tries.option_edges].sum(dim=1).cpu()
        require_finite(sums.numpy())
        for chunk, own in zip(group, sums.split([len(chunk.options) for chunk in group])):
            logprobs[chunk.sample][chunk.options] = own.numpy()
    return logprobs
