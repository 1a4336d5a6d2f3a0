"""The CUDA path, on the null GPU. The files `*_scenarios.py` are tests too, and each test here runs some of them.

One file by itself: python -m tests.null_gpu pytest --noconftest tests/rehearsal/training_scenarios.py
"""

import signal
import sys
from pathlib import Path

import pytest

from tests.null_gpu.environment import null_gpu_environment
from tests.null_gpu.library import missing_requirement
from tests.processes import environment
from tests.ranks import local_ranks, run_together

pytestmark = pytest.mark.skipif(bool(missing_requirement()), reason=missing_requirement() or "")

HERE = Path(__file__).parent
SETTINGS = {"MI_FAST_TRACEBACK": "1", "PYTORCH_ALLOC_CONF": "expandable_segments:True"}  # As the commands set it.


def run_scenarios(names, tmp_path, *, ranks=1, **machine):
    files = [HERE / f"{name}_scenarios.py" for name in names]
    command = [sys.executable, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", "-q", "--tb=short", *files]
    commands = [[*command, f"--basetemp={tmp_path / str(rank)}"] for rank in range(ranks)]
    own = {name: value for name, value in environment().items() if not name.startswith("PYTEST_")}
    on_null_gpu = null_gpu_environment(own | SETTINGS, **machine)
    environments = local_ranks(on_null_gpu, ranks) if ranks > 1 else [on_null_gpu]
    for status, output in run_together(commands, environments, timeout_s=1800):
        if status:
            pytest.fail(output[-12_000:], pytrace=False)


def test_h100(tmp_path):
    run_scenarios(["graph", "card", "training", "inference", "variant", "chat", "bench"], tmp_path, card="h100", gpus=2)


@pytest.mark.parametrize("card", ["t4", "a100"])
def test_other_card(card, tmp_path):
    run_scenarios(["card"], tmp_path, card=card)


def test_two_gpus(tmp_path):
    run_scenarios(["rank"], tmp_path, ranks=2, card="h100", gpus=2)


def test_ofa_large(tmp_path):
    # The scenarios fill the card themselves, down to each size that they try.
    run_scenarios(["large"], tmp_path, card="h100", memory_gib=400)


@pytest.mark.parametrize(
    ("ending", "statuses"), [("exception", [1, 1]), ("exit", [1, 3]), ("kill", [1, -signal.SIGKILL]), ("well", [0, 0])]
)
def test_a_rank_that_fails_ends_the_other_and_one_that_finishes_does_not(ending, statuses):
    """No launcher helps here, as none would across nodes."""
    command = [sys.executable, HERE / "ending_rank.py", ending]
    environments = local_ranks(null_gpu_environment(environment(), gpus=2), 2)
    ended = run_together([command] * 2, environments, timeout_s=300)
    assert [status for status, _ in ended] == statuses, ended
    assert ("rank 1 has failed" in ended[0][1]) == (ending != "well")
