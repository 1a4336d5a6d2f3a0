"""The best-first search gives what full ranking gives, from a part of the trie and in few passes."""

from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mi_fast.models.ofa.decoding.options import OptionSet
from mi_fast.models.ofa.decoding.ranking import rank_options
from mi_fast.models.ofa.decoding.top_options import top_options
from mi_fast.models.ofa.network.encoder import Memory
from mi_fast.models.ofa.tokens.vocabulary import EOS
from mi_fast.runtime.errors import UserError


class Scripted:
    """`logprob(sample, prefix, token)` scores an edge. A sample's encoder state is its number."""

    model = SimpleNamespace(absorbed_queries=64)

    def __init__(self, logprob):
        self.logprob, self.prefixes, self.passes = logprob, [], []

    def node_states(self, memory, nodes, codes):
        tokens, first = nodes.tokens.tolist(), len(self.prefixes)
        samples = memory.states[:, 0].repeat_interleave(nodes.starts.diff()).tolist()
        for sample, path, depth in zip(samples, nodes.paths.tolist(), nodes.depths.tolist(), strict=True):
            assert sum(node >= 0 for node in path) == depth + 1
            self.prefixes.append((sample, tuple(tokens[node] for node in path[1 : depth + 1])))
        self.passes.append(len(tokens))
        return torch.arange(first, len(self.prefixes))

    def edge_logprobs(self, states, edge_nodes, edge_tokens):
        edges = zip(states[edge_nodes].tolist(), edge_tokens.tolist())
        return torch.tensor([float(self.logprob(*self.prefixes[state], token)) for state, token in edges])


def memory_of(samples):
    return Memory(torch.arange(samples)[:, None], torch.zeros(1, 1), torch.arange(samples + 1).int(), None, 1)


def searched(decoder, options_of_samples, tops, **settings):
    return top_options(decoder, memory_of(len(tops)), list(map(OptionSet, options_of_samples)), tops, **settings)


def random_options(random, count):
    """From few tokens, so that options share prefixes, are prefixes of others, and repeat."""
    return [[*random.choices(range(4, 12), k=random.randrange(6)), EOS] for _ in range(count)]


@pytest.mark.parametrize("seed", range(12))
def test_the_best_options_and_their_ties_are_those_of_full_ranking(seed):
    random = Random(seed)
    options = [random_options(random, count) for count in (300, 3, 80, 150, 40, 60)]
    tops = [1, 2, 5, 40, None, 100]

    def whole_numbers(*edge):  # Many are zero and many sums are equal.
        return -(hash((seed, *edge)) % 4)

    found = searched(Scripted(whole_numbers), options, tops, nodes_per_pass=(50, 1000)[seed % 2])
    every = rank_options(Scripted(whole_numbers), memory_of(len(tops)), options)
    for own, full, top in zip(found, every, tops):
        best = sorted(range(len(full)), key=lambda index: (-full[index], index))[:top]
        assert np.flatnonzero(np.isfinite(own)).tolist() == sorted(best)
        assert own[best].tolist() == full[best].tolist()


def test_a_likely_first_token_with_an_unlikely_end_loses():
    options = [[token, 4, 5, EOS] for token in range(4, 1004)]

    def logprob(sample, prefix, token):
        if not prefix:
            return -token / 100
        return -20 if token == EOS and prefix[0] != 900 else 0

    (found,) = searched(Scripted(logprob), [options], [1])
    assert options[found.argmax()][0] == 900


def test_a_sure_model_needs_two_passes_for_a_whole_batch():
    options = [[token, 4, EOS] for token in range(4, 3133)]
    decoder = Scripted(lambda sample, prefix, token: 0 if prefix or token == 100 + sample else -9)
    found = searched(decoder, [options] * 5, [1] * 5)
    assert [options[own.argmax()][0] for own in found] == [100, 101, 102, 103, 104]
    assert len(decoder.passes) == 2
    assert sum(decoder.passes) <= 5 * 16


def test_a_model_that_rules_nothing_out_costs_little_more_than_full_ranking():
    options = [[token, 4, EOS] for token in range(4, 3133)]
    decoder = Scripted(lambda *_: -1)
    (found,) = searched(decoder, [options], [1])
    assert found.argmax() == 0
    assert len(decoder.passes) <= 7
    assert sum(decoder.passes) <= 2 * len(options) + 7


def test_small_tries_take_one_pass():
    decoder = Scripted(lambda sample, prefix, token: -token)
    searched(decoder, [random_options(Random(seed), 10) for seed in range(8)], [1] * 8)
    assert len(decoder.passes) == 1


@pytest.mark.parametrize("count", [3, 300])
def test_a_model_that_gives_nan_is_an_error(count):
    with pytest.raises(UserError, match="not finite"):
        searched(Scripted(lambda *_: np.nan), [random_options(Random(0), count)], [1])
