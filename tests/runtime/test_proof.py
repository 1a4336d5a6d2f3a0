"""Fast paths are proven before they are used: with planted kernels that are wrong or slow, and planted graphs."""

import math
from dataclasses import replace
from itertools import chain
from types import SimpleNamespace

import pytest
import torch
from torch.utils._pytree import tree_map_only

import mi_fast
from mi_fast.kernels import backend, cases, trials
from mi_fast.kernels.trials import Trial
from mi_fast.models.ofa.batches.packing import Example
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.decoding import predictor
from mi_fast.runtime import graph_proof, trial_cache
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.kernel_proof import prove_kernels
from mi_fast.runtime.ranks import Ranks
from tests.runtime.planted_graphs import plant_graphs
from tests.support import make_batch, read_jsonl

CPU = torch.device("cpu")
OP = "gelu_norm"


class Planted:
    """An op whose three back ends compute the same, each with a cost on a false clock and perhaps a fault."""

    def __init__(self):
        self.ms = {"triton": 1.0, "compiled": 2.0, "reference": 3.0}
        self.faults = {}
        self.calls = 0
        self.now = 0.0
        self.case = cases.Case(OP, "5 x 48", self._call, [(5, 48)])

    def _call(self, x):
        name = backend.choose(OP, CPU)
        self.calls += 1
        self.now += self.ms[name] / 1000
        result = x.sin()
        return self.faults[name](result) if name in self.faults else result

    def prove(self, ranks=None, kept=None, dtype=torch.float32):
        chosen = prove_kernels([self.case], dtype, ranks or Ranks(CPU), kept or {})[OP]
        assert backend.choose(OP, CPU) == chosen
        return chosen


@pytest.fixture
def planted(monkeypatch, tmp_path):
    op = Planted()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(backend, "_settled", {})
    monkeypatch.setattr(backend, "candidates", lambda *_: list(op.ms))
    monkeypatch.setattr(trials, "time", SimpleNamespace(perf_counter=lambda: op.now))
    with backend.use("auto"):
        yield op


def wrong_gradient(result):
    return result.detach() + 1.01 * (result - result.detach())


def broken(result):
    raise RuntimeError("no compiler\nand a long trace")


def notices(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith(f"{OP}:")]


@pytest.mark.parametrize(
    ("ms", "expected"),
    [({}, "triton"), ({"triton": 9}, "compiled"), ({"reference": 0.5}, "reference"), ({"compiled": 0.99}, "triton")],
)
def test_the_fastest_is_chosen_and_noise_decides_nothing(ms, expected, planted, capsys):
    planted.ms |= ms
    assert planted.prove() == expected
    assert not notices(capsys)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda result: result + 1e-3, "is wrong by"),
        (lambda result: result * math.nan, "is wrong by nan"),
        (wrong_gradient, "is wrong by"),
        (broken, "fails with RuntimeError: no compiler, so"),
    ],
)
def test_a_faulty_kernel_is_named_in_one_line_and_replaced(fault, cause, planted, capsys):
    planted.faults["triton"] = fault
    assert planted.prove() == "compiled"
    (line,) = notices(capsys)
    assert line.startswith(f"{OP}: its triton form {cause}")
    assert line.endswith("so the compiled form is used.")


def test_a_faulty_kernel_that_was_asked_for_is_an_error(planted):
    planted.faults["triton"] = wrong_gradient
    with backend.use("triton"), pytest.raises(UserError, match=r"its triton form is wrong .* set kernels=auto"):
        planted.prove()


def test_trials_are_kept_for_one_card_versions_type_and_shape(planted, monkeypatch, capsys):
    def calls_made(**arguments):
        planted.calls = 0
        assert planted.prove(**arguments) == "compiled"
        assert len(notices(capsys)) == 1
        return planted.calls

    planted.faults["triton"] = lambda result: result + 1
    assert calls_made() > 0
    assert calls_made() == 0
    assert calls_made(dtype=torch.float16) > 0
    planted.case = replace(planted.case, label="another shape")
    assert calls_made() > 0
    monkeypatch.setattr(torch, "__version__", "99.0")
    assert calls_made() > 0
    trial_cache.TrialCache(CPU).path.write_text('{"cut off')
    assert calls_made() > 0
    assert calls_made() == 0


def test_a_kernel_that_could_not_be_built_is_tried_again(planted):
    planted.faults["triton"] = broken
    assert planted.prove() == "compiled"
    planted.faults.clear()
    assert planted.prove() == "triton"


def test_a_kernel_that_ends_the_use_of_the_device_does_so_only_once(planted, monkeypatch):
    planted.faults["triton"] = broken
    monkeypatch.setattr(trials, "is_usable", lambda _: False)
    with pytest.raises(UserError, match="the same command will now go on without it"):
        planted.prove()
    assert planted.prove() == "compiled"


def test_without_memory_for_the_check_nothing_unchecked_runs(planted, capsys):
    def exhausted(result):
        raise torch.OutOfMemoryError

    planted.faults["reference"] = exhausted
    assert planted.prove() == "reference"
    assert "could not be checked for lack of memory" in notices(capsys)[0]
    assert planted.prove(kept={OP: "compiled"}) == "compiled"
    planted.faults.clear()
    assert planted.prove() == "triton"


def test_a_cache_that_cannot_be_written_costs_one_line(planted, tmp_path, capsys):
    (tmp_path / "mi-fast").write_text("a file where the folder would be")
    assert planted.prove() == "triton"
    assert capsys.readouterr().err.count("cannot be written") == 1


@pytest.mark.parametrize(
    ("theirs", "named"), [(Trial(fault="is wrong"), ["is wrong on rank 1"]), (Trial(ms=50), [])], ids=["wrong", "slow"]
)
def test_a_kernel_that_is_wrong_or_slow_on_one_rank_is_used_on_none(theirs, named, planted, capsys):
    class TwoRanks(Ranks):
        def gather(self, item):
            return [item, item | {"triton": theirs}]

    assert planted.prove(TwoRanks(CPU)) == "compiled"
    assert notices(capsys) == [f"{OP}: its triton form {fault}, so the compiled form is used." for fault in named]


def test_an_earlier_choice_is_kept_while_it_is_right(planted):
    planted.faults["triton"] = wrong_gradient
    assert planted.prove(kept={OP: "reference"}) == "reference"
    assert planted.prove(kept={OP: "triton"}) == "compiled"


def with_dropout_and_a_mask(x):
    return torch.dropout(x, 0.5, train=True), torch.where(x > 3, x, -math.inf), "a constant"


@pytest.mark.parametrize(
    ("replay", "fault"),
    [
        (lambda function, x: function(x), None),
        (lambda function, x: function(x * 1.1), "differs from a plain pass by"),
        (lambda function, x: function(x * math.nan), "differs from a plain pass by 100%"),
        (lambda function, x: broken(x), "fails with RuntimeError: no compiler"),
    ],
)
def test_a_graph_that_differs_is_named_once_and_not_used(replay, fault, monkeypatch, capsys):
    replays = []
    plant_graphs(monkeypatch, lambda *arguments: replays.append(1) or replay(*arguments))
    proven, x = graph_proof.ProvenGraphs(with_dropout_and_a_mask, 4, "the test"), torch.arange(100.0)
    for seed in range(2):
        torch.manual_seed(seed)
        expected = with_dropout_and_a_mask(x)
        torch.manual_seed(seed)
        assert torch.equal(proven(x)[0], expected[0])
    lines = capsys.readouterr().err.splitlines()
    assert len(replays) == (1 if fault else 3)
    assert [line.startswith(f"The CUDA graph of the test {fault}") for line in lines] == ([True] if fault else [])


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """A predictor that has yet to warm up, and does so after 8 rows."""
    monkeypatch.setattr(predictor, "_ROWS_WORTH_COMPILING", 8)
    monkeypatch.setattr(predictor, "_compiles_kernels", lambda _: True)


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("is_right", [True, False])
def test_a_predictor_takes_up_graphs_once_they_are_proven(is_right, tuned, squares, monkeypatch, capsys):
    def replay(function, *arguments):
        replays.append(function)
        result = function(*arguments)
        return result if is_right else tree_map_only(torch.Tensor, torch.zeros_like, result)

    def answers(model):
        return [model.predict(rows[first : first + 2], image_root=squares) for first in range(0, len(rows), 2)]

    replays, rows = [], read_jsonl(squares / "train.jsonl")
    plant_graphs(monkeypatch, replay)
    wanted = answers(mi_fast.load(tuned, cuda_graphs=False))
    mi_fast.load(tuned).predict(rows[:2], image_root=squares)
    assert not replays
    found = answers(mi_fast.load(tuned))
    assert len(set(replays)) == 3
    assert len(replays) > 10 if is_right else len(replays) == 3
    assert capsys.readouterr().err.count("so it runs without graphs") == (0 if is_right else 3)
    for one, other in zip(chain(*found), chain(*wanted), strict=True):
        assert (one["prediction"], one["logprob"]) == (other["prediction"], pytest.approx(other["logprob"], abs=1e-3))


@pytest.mark.parametrize("half", [0, 1])
def test_a_model_runs_on_any_mix_of_back_ends(half, start, monkeypatch):
    """The trials choose for each op alone. Every other op gets its kernel here, and then the rest do."""
    ops = sorted(backend.IMPLEMENTED["triton"], key=lambda op: (op != "self_attention", op != "cross_attention", op))
    model = read_model(str(start)).build()
    model.absorbed_queries *= 1 - half
    images = torch.randint(256, (1, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    batch = make_batch([Example([0, 7, 8, 2], 0, [9, 2]), Example([0, 2], -1, [5, 6, 2])], images, 2)

    def loss_and_gradients(mode):
        with backend.use(mode):
            loss = model(batch, 0.1)
            return loss, *torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)

    monkeypatch.setattr(backend, "_settled", {(op, "cpu"): "reference" for op in backend.GPU_DEFAULTS})
    for op in ops[half::2]:
        backend.settle(op, CPU, "triton")
    torch.testing.assert_close(loss_and_gradients("auto"), loss_and_gradients("reference"), rtol=1e-3, atol=1e-4)
