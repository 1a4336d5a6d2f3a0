"""The rules of the search, on a decoder whose next-token probabilities are written out."""

import math
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.decoding.constraints import BoxGrammar, CodeGrid, FreeText, OptionTrie
from mi_fast.models.ofa.decoding.search import search
from mi_fast.models.ofa.decoding.tries import Tries
from mi_fast.models.ofa.network.decoder import Space
from mi_fast.models.ofa.network.encoder import Memory
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS, PAD
from mi_fast.runtime.errors import UserError

A, B, C = 4, 5, 6
VOCABULARY = SimpleNamespace(first_code=7, first_bin=10, size=20)
CPU = torch.device("cpu")


class Scripted:
    """`table` maps the tokens so far to probabilities; `otherwise` serves all other histories."""

    def __init__(self, table, otherwise):
        self.table, self.otherwise = table, otherwise

    def prepare(self, memory, depth, codes):
        return Space(depth), torch.zeros(1, depth, 1)

    def empty_pool(self, rows):
        return torch.zeros(1, rows, dtype=torch.long)

    def step(self, ids, own_rows, paths, pool, *_):
        pool[0, own_rows] = ids
        probabilities = torch.full((len(ids), VOCABULARY.size), 1e-9)
        for row, path in zip(probabilities, paths):
            for token, probability in self.table.get(tuple(pool[0, path.long()][1:].tolist()), self.otherwise).items():
                row[token] = probability
        return probabilities.log(), pool


def run(table, constraint, otherwise=None, seeds=(), **settings):
    count = len(constraint.start)
    memory = Memory(torch.zeros(count, 1), torch.zeros(1, 1), torch.arange(count + 1).int(), None, 1)
    found = search(Scripted(table, otherwise or {EOS: 1}), memory, constraint, Decoding(**settings), seeds)
    return [hypothesis.tokens[:-1] for hypothesis in found]


def text(*limits, least=1, ngram=0):
    return FreeText(list(limits), least, ngram, CPU)


def test_the_end_is_banned_until_the_least_length():
    assert [run({}, text(9, least=least), {EOS: 0.9, A: 0.1}) for least in (0, 1, 3)] == [[[]], [[A]], [[A, A, A]]]


def test_padding_is_never_generated():
    assert run({(): {PAD: 0.9, A: 0.1}}, text(9)) == [[A]]


def test_the_start_token_counts_in_ngrams():
    table = {(): {A: 1}, (A,): {BOS: 1}, (A, BOS): {A: 0.9, B: 0.1}}
    assert (run(table, text(9)), run(table, text(9, ngram=2))) == ([[A, BOS, A]], [[A, BOS, B]])


def test_each_sample_has_its_own_limit_also_past_the_first_pool():
    assert run({}, text(2, 40, 1, 5), {A: 0.9, EOS: 0.1}) == [[A] * 2, [A] * 40, [A], [A] * 5]


def test_an_end_counts_only_within_the_first_beam_ranks():
    # The empty answer is the likeliest of all, but it ranks third of its step.
    table = {(): {A: 0.4, B: 0.35, EOS: 0.25}}
    assert run(table, text(9, least=0), {EOS: 0.5, C: 0.01}, beam=2, length_penalty=0) == [[A]]
    assert run(table, text(9, least=0), {EOS: 0.5, C: 0.01}, beam=3, length_penalty=0) == [[]]


def test_the_search_stops_once_a_beam_of_hypotheses_has_finished():
    # A, C, C has the best mean log-probability, but two hypotheses end before it.
    table = {(): {A: 0.6, B: 0.4}, (A,): {C: 0.9, EOS: 0.1}, (A, C): {C: 0.8, EOS: 0.2}}
    assert run(table, text(9), beam=2) == [[B]]
    assert run(table, text(9), beam=1) == [[A, C, C]]


@pytest.mark.parametrize("beam", [1, 2, 8])
def test_a_trie_gives_a_listed_option_with_fewer_options_than_beams(beam):
    tries = Tries.build([[[A, EOS], [A, B, EOS]], [[C, C, C, EOS]]], CPU)
    assert run({(): {B: 0.9, A: 0.1}, (A,): {B: 0.9, EOS: 0.1}}, OptionTrie(tries, False), beam=beam) == [
        [A, B],
        [C, C, C],
    ]


@pytest.mark.parametrize("beam", [1, 3])
def test_the_grammar_gives_whole_ordered_boxes_inside_the_picture(beam):
    loves_text_and_far_bins = {A: 0.5, EOS: 0.01, 19: 0.2, 17: 0.1, 16: 0.09, 12: 0.05}
    grammar = BoxGrammar([1, 2], False, VOCABULARY, 7, CPU)
    assert run({}, grammar, loves_text_and_far_bins, beam=beam) == [[16, 16, 17, 17], [16, 16, 17, 17] * 2]


def test_only_a_list_of_boxes_may_be_empty():
    assert [len(run({}, BoxGrammar([3], empty, VOCABULARY, 7, CPU))[0]) for empty in (True, False)] == [0, 4]


def test_an_image_is_a_whole_grid_of_codes():
    assert run({}, CodeGrid(1, 4, VOCABULARY, CPU), {EOS: 0.6, A: 0.3, 8: 0.1}) == [[8] * 4]


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [0.6, 0.3, 0.1]),
        ({"top_k": 2}, [0.6, 0.3, 0]),
        ({"top_p": 0.5}, [1, 0, 0]),
        ({"temperature": 2}, [math.sqrt(p) for p in (0.6, 0.3, 0.1)]),
    ],
)
def test_sampling_follows_the_distribution_and_each_samples_seed(settings, weights):
    table = {(): {A: 0.6, B: 0.3, C: 0.1}}
    drawn = run(table, text(*[1] * 2000), seeds=range(2000), sample=True, **settings)
    counts = Counter(tokens[0] for tokens in drawn)
    assert [counts[token] / 2000 for token in (A, B, C)] == pytest.approx(
        [w / sum(weights) for w in weights], abs=0.035
    )
    assert run(table, text(*[1] * 20), seeds=range(19, -1, -1), sample=True, **settings) == drawn[19::-1]


def test_a_model_that_cannot_end_is_an_error():
    with pytest.raises(UserError, match="not finite"):
        run({}, text(3), {A: 1, EOS: 0})


def test_a_model_that_gives_nan_is_an_error():
    with pytest.raises(UserError, match="not finite"):
        run({}, text(3), dict.fromkeys(range(20), math.nan))
