"""Search and ranking against the original's generator."""

import json

import numpy as np
import pytest
import torch

from mi_fast.kernels import backend
from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.batches.packing import Example
from mi_fast.models.ofa.decoding.constraints import FreeText, OptionTrie
from mi_fast.models.ofa.decoding.options import OptionSet
from mi_fast.models.ofa.decoding.ranking import rank_options
from mi_fast.models.ofa.decoding.search import search
from mi_fast.models.ofa.decoding.top_options import top_options
from mi_fast.models.ofa.decoding.tree_decoder import TreeDecoder
from mi_fast.models.ofa.decoding.tries import Tries
from tests.golden.weights import noise
from tests.support import GOLDEN, golden_bundle, make_batch

GENERATION = json.loads((GOLDEN / "generation.json").read_text())
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def decoder(bart_sized_tokenizer):
    return TreeDecoder(golden_bundle(bart_sized_tokenizer).build().for_inference(CPU, torch.float32))


def encode(decoder, cases):
    images = torch.from_numpy(np.concatenate([noise(case["image"], (1, 3, 64, 64)) for case in cases]))
    examples = [Example(case["prompt"], index, [2]) for index, case in enumerate(cases)]
    batch = make_batch(examples, images.permute(0, 2, 3, 1), 4)
    return decoder.model.encode(decoder.model.resnet(batch.images), batch.prompts)


def assert_found(hypotheses, runs):
    assert [hypothesis.tokens for hypothesis in hypotheses] == [run["tokens"] for run in runs]
    assert [hypothesis.score for hypothesis in hypotheses] == pytest.approx([run["score"] for run in runs], abs=1e-4)


@pytest.mark.parametrize("number", range(4))
def test_free_search(number, decoder):
    cases = GENERATION["free"]
    runs = [case["runs"][number] for case in cases]
    constraint = FreeText([8] * len(cases), 1, runs[0]["no_repeat_ngram_size"], CPU)
    assert_found(search(decoder, encode(decoder, cases), constraint, Decoding(beam=runs[0]["beam"])), runs)


@pytest.mark.parametrize("number", range(4))
def test_constrained_search(number, decoder):
    cases = GENERATION["constrained"]
    runs = [case["runs"][number] for case in cases]
    constraint = OptionTrie(Tries.build([case["options"] for case in cases], CPU), runs[0]["renormalised"])
    settings = Decoding(beam=runs[0]["beam"], length_penalty=runs[0]["len_penalty"])
    found = search(decoder, encode(decoder, cases), constraint, settings)
    assert_found(found, runs)
    exact = [case["full_logprob"][run["option"]] for case, run in zip(cases, runs)]
    assert [hypothesis.logprob for hypothesis in found] == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize(("nodes_per_pass", "absorbed"), [(1000, 64), (1000, 0), (7, 64), (40, 14)])
def test_ranking_in_any_chunks_and_either_form_of_cross_attention(nodes_per_pass, absorbed, decoder, monkeypatch):
    monkeypatch.setattr(decoder.model, "absorbed_queries", absorbed)
    cases = GENERATION["constrained"]
    options = [case["options"] for case in cases]
    for found, case in zip(
        rank_options(decoder, encode(decoder, cases), options, nodes_per_pass=nodes_per_pass), cases
    ):
        np.testing.assert_allclose(found, case["full_logprob"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("absorbed", [64, 0])
def test_the_best_first_search_finds_the_originals_best_options(absorbed, decoder, monkeypatch):
    monkeypatch.setattr(decoder.model, "absorbed_queries", absorbed)
    monkeypatch.setattr("mi_fast.models.ofa.decoding.top_options._ONE_PASS_NODES", 0)
    cases = GENERATION["constrained"]
    options = [OptionSet(case["options"]) for case in cases]
    for found, case in zip(top_options(decoder, encode(decoder, cases), options, [2] * len(cases)), cases):
        wanted = np.array(case["full_logprob"])
        wanted[wanted.argsort()[:-2]] = -np.inf
        np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=0)


def test_a_search_keeps_biases_only_for_the_positions_that_it_reaches(decoder):
    cases = GENERATION["free"][:1]
    memory, fresh = encode(decoder, cases), TreeDecoder(decoder.model)
    constraint = FreeText([20], 20, 0, CPU)
    constraint.longest = 512
    (found,) = search(fresh, memory, constraint, Decoding())
    assert [space.text for space in fresh._self_biases] == [16, 48]
    (forced,) = rank_options(fresh, memory, [[found.tokens]])
    assert found.logprob == pytest.approx(forced[0], abs=1e-3)


def test_ranking_through_the_triton_kernels(decoder):
    (case,) = cases = GENERATION["constrained"][1:2]
    memory = encode(decoder, cases)
    with backend.use("triton"):
        (found,) = rank_options(TreeDecoder(decoder.model), memory, [case["options"]])
    np.testing.assert_allclose(found, case["full_logprob"], atol=1e-4, rtol=0)
