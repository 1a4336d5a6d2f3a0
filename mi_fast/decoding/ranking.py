"""Exact log-probabilities of options. Each prefix is decoded once, on one encoder output for all of a row's options."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F

from mi_fast.decoding.tree_decoder import TreeDecoder
from mi_fast.decoding.tries import Options, Tries
from mi_fast.kernels.option_logprobs import option_logprobs
from mi_fast.model.encoder import Memory

NODES_PER_PASS = 16384


class _Chunk(NamedTuple):
    nodes: int
    sample: int
    options: list[int]


def _chunks(sample: int, options: Options, limit: int) -> Iterator[_Chunk]:
    """In sorted order, options with a common prefix are neighbours, and so mostly fall into one chunk."""
    chosen: list[int] = []
    nodes = 1
    for index in sorted(range(len(options)), key=options.__getitem__):
        if chosen and nodes + len(options[index]) - 1 > limit:
            yield _Chunk(nodes, sample, chosen)
            chosen, nodes = [], 1
        chosen.append(index)
        nodes += len(options[index]) - 1
    yield _Chunk(nodes, sample, chosen)


def _passes(chunks: list[_Chunk], limit: int, absorbed_limit: int) -> Iterator[list[_Chunk]]:
    """Small tries go apart from large ones, which need the other form of cross-attention."""
    for is_small in (True, False):
        group: list[_Chunk] = []
        for chunk in chunks:
            if (chunk.nodes <= absorbed_limit) == is_small:
                if group and sum(member.nodes for member in group) + chunk.nodes > limit:
                    yield group
                    group = []
                group.append(chunk)
        if group:
            yield group


def rank_options(
    decoder: TreeDecoder,
    memory: Memory,
    options_of_samples: Sequence[Options],
    *,
    codes: bool = False,
    nodes_per_pass: int = NODES_PER_PASS,
) -> list[np.ndarray]:
    """For each sample, each option's sum over its tokens and `</s>` of the full-vocabulary log-softmax."""
    model = decoder.model
    chunks = [c for i, options in enumerate(options_of_samples) for c in _chunks(i, options, nodes_per_pass)]
    logprobs = [np.empty(len(options)) for options in options_of_samples]
    for group in _passes(chunks, nodes_per_pass, model.absorbed_queries):
        options = [[options_of_samples[chunk.sample][index] for index in chunk.options] for chunk in group]
        tries = Tries.build(options, memory.states.device)
        states = decoder.node_states(memory.select([chunk.sample for chunk in group]), tries, codes)
        edges = option_logprobs(states, model.embed_tokens, model.vocabulary_size, tries.edge_nodes, tries.edge_tokens)
        sums = F.pad(edges.double(), (0, 1))[tries.option_edges].sum(1).cpu()  # Index -1 finds the appended zero.
        for chunk, own in zip(group, sums.split([len(chunk.options) for chunk in group])):
            logprobs[chunk.sample][chunk.options] = own.numpy()
    return logprobs
