"""OFA-large at 384 px: its launches, and its memory on cards of 24, 40 and 80 GB."""

import pytest
import torch

from bench import workloads
from tests.null_gpu.cards import CARDS
from tests.null_gpu.counters import counters
from tests.null_gpu.weightless import GIB, without_host_weights
from tests.rehearsal.common import card_of, counted_training, write_rows

LARGE = {"model": "large", "kernels": "triton"}  # Spares the compiling that the choice of kernels needs.
MOST_LAUNCHES_IN_A_PASS = 2000
MOST_LAUNCHES_OUTSIDE_GRAPHS = 60
MOST_GIB_AT_BATCH_32 = 20


def real_lengths(random, is_text):
    laws = workloads.NATURAL_INSTRUCTIONS if is_text else workloads.MULTI_INSTRUCT
    return [max(workloads._real_length(random, *law), 3) for law in laws]


def long_lengths(random, is_text):
    return random.randint(700, 1024), random.randint(40, 200)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    return {
        "fixed": write_rows(root / "fixed", 128, lambda *_: (64, 8)),
        "short": write_rows(root / "short", 1000, real_lengths, text_share=0.1),
        "long": write_rows(root / "long", 256, long_lengths),
    }


@pytest.fixture(autouse=True)
def weightless():
    with without_host_weights():
        yield


def test_launches_and_memory_are_within_their_budgets(data, tmp_path):
    with card_of(CARDS["h100"].memory_gib):
        held = counters.held_bytes
        last = counted_training(data=data["fixed"], output=tmp_path, batch_size=32, steps=3, **LARGE)[-1]
        assert (counters.peak_bytes - held) / GIB <= MOST_GIB_AT_BATCH_32
    assert last["replays"] == 1
    assert last["replayed_launches"] <= MOST_LAUNCHES_IN_A_PASS
    assert last["launches"] <= MOST_LAUNCHES_OUTSIDE_GRAPHS


@pytest.mark.parametrize(
    ("card", "rows", "most_passes"),
    [
        ("a10", "short", 4),
        ("a100", "short", 2),
        ("h100", "short", 2),
        ("a10", "long", 13),
        ("a100", "long", 5),
        ("h100", "long", 3),
    ],
)
def test_default_training_fits(card, rows, most_passes, data, tmp_path):
    """The run is long enough to plan several graphs."""
    with card_of(CARDS[card].memory_gib):
        refused = counters.refused_allocations
        steps = counted_training(data=data[rows], output=tmp_path, steps=300, stop_after=12, **LARGE)
        assert counters.refused_allocations == refused
    assert len(steps) == 12
    assert max(counts["replays"] for counts in steps) <= most_passes


def test_a_step_survives_another_program_taking_the_memory(data, tmp_path, capsys):
    taken = []

    def take_memory(trainer):
        if trainer.progress.step == 2:
            trainer.engine.release_memory()  # As for a validation.
            taken.append(torch.empty(torch.cuda.mem_get_info()[0] - 8 * GIB, dtype=torch.uint8, device="cuda"))

    with card_of(CARDS["a100"].memory_gib):
        steps = counted_training(data=data["short"], output=tmp_path, steps=10, after_step=take_memory, **LARGE)
    assert "Out of memory, so this step runs again" in capsys.readouterr().err
    assert [bool(counts["refused_allocations"]) for counts in steps[:3]] == [False, False, True]
    assert len(steps) == 10
    assert steps[-1]["refused_allocations"] == 0
    assert steps[-1]["replays"] > steps[1]["replays"]
