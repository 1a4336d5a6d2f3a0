"""The order of rows, their wording, and their way into batches."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import open_dataset
from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.sampling import Mixture, balanced_shares, capped, shuffled
from mi_fast.models.ofa.batches.buckets import Buckets
from mi_fast.models.ofa.batches.loader import Loader
from mi_fast.models.ofa.batches.packing import Shape
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.tokens.codec import Codec


@given(st.integers(1, 300), st.integers(0, 2**64 - 1))
def test_the_shuffle_is_a_permutation(size, key):
    assert sorted(shuffled(index, size, key) for index in range(size)) == list(range(size))


def test_a_cap_is_a_uniform_sample():
    counts = Counter(row for seed in range(2000) for row in capped(np.arange(10), 3, seed, "t").tolist())
    assert [counts[row] for row in range(10)] == pytest.approx([600] * 10, abs=75)


def test_each_epoch_uses_each_row_by_its_weight_in_a_new_order():
    tasks = {"a": np.arange(6), "b": np.arange(6, 10), "c": np.arange(10, 20)}
    mixture = Mixture(tasks, {"b": 2, "c": 0.5}, seed=0)
    first, second = ([mixture.row(epoch * 19 + index) for index in range(19)] for epoch in range(2))
    assert Counter(first + second) == {row: 2 if row < 6 else 4 if row < 10 else 1 for row in range(20)}
    assert [row for row in first if row < 6] != [row for row in second if row < 6]


@given(st.lists(st.floats(1, 1000), max_size=40), st.integers(1, 8))
def test_every_row_goes_to_one_rank(costs, ranks):
    shares = balanced_shares(costs, ranks)
    assert sorted(item for share in shares for item in share) == list(range(len(costs)))
    assert max(map(len, shares)) <= -(-len(costs) // ranks)


def test_ranks_get_equal_work():
    costs = [800, 40] * 16
    assert [sum(costs[item] for item in share) for share in balanced_shares(costs, 2)] == [6720, 6720]


@pytest.fixture
def loader(squares, tuned):
    bundle, dataset = read_model(str(tuned)), open_dataset(squares, [squares / "train.jsonl"], built_ins=BUILT_INS)
    return Loader(dataset, Codec(bundle.vocabulary, bundle.bin_grid), PillowDecoder(32, torch.device("cpu")), 2, 0, 24)


def test_each_use_draws_a_template_and_an_order_of_options(loader):
    row = loader.dataset[0]

    def prompts():
        return Counter(tuple(loader.example(row, position, 0, (64, 48)).prompt) for position in range(1200))

    assert sorted(prompts().values()) == pytest.approx([100] * 12, abs=35)
    loader.templates_per_task, loader.shuffle_options = 1, False
    assert len(prompts()) == 1


def test_repeated_and_black_images_pass_the_resnet_once_with_the_same_gradient(loader, tuned):
    model, mixture = read_model(str(tuned)).build().double().eval(), Mixture(loader.dataset.rows_by_task(), {}, 0)

    def outcome():
        (batch,) = loader.step(mixture, range(24)).batches
        loss = model(batch, 0.1)
        return len(batch.images), [loss, *torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)]

    shared = outcome()
    loader.cutter.share_images = False
    apart = outcome()
    loader.cutter.share_images, loader.cutter.buckets = True, Buckets(4)
    loader.cutter.least = Shape(32, 12, 0, 0, 0, 0, 0, True, True)
    padded = outcome()
    assert (shared[0], apart[0], padded[0]) == (9, 24, 12)
    torch.testing.assert_close(shared[1], apart[1], rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(padded[1], apart[1], rtol=1e-9, atol=1e-9)
