"""A run proves its fast paths, records what it chose, and keeps that when it resumes."""

import shutil

import pytest
import torch

from mi_fast.data import decoders
from mi_fast.data.decoders import DaliDecoder
from mi_fast.kernels import adamw_update_triton, backend, trials
from mi_fast.models.ofa.training import trainee
from mi_fast.runtime import kernel_proof
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json
from mi_fast.training import fast_paths, flat_engine, preparation
from tests.runtime.planted_graphs import plant_graphs
from tests.support import largest_difference, quick_train, weights_of

KEYS = {"steps": 2, "save_every": 1, "batch_size": 2, "dropout": 0, "eps": 1e-3, "bins": None, "bpe_size": None}


@pytest.fixture
def run(squares, start, tmp_path, monkeypatch):
    """Trains, and returns the weights and the run's record."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def train(name, resumes=None, **keys):
        output = tmp_path / name
        if resumes:
            shutil.copytree(tmp_path / resumes, output, ignore=shutil.ignore_patterns("model", "step-*2"))
        weights = weights_of(quick_train(squares, output, model=str(start), **KEYS | keys))
        record = output / fast_paths.FAST_PATHS_FILE
        return weights, read_json(record) if record.exists() else None

    return train


@pytest.fixture
def choice_of_optimizer_kernel(monkeypatch):
    """As on a GPU, for one op: the interpreter would take minutes for all. Returns times for the test to change."""
    ms = {"triton": 1, "reference": 2}
    all_cases = trainee.training_cases
    monkeypatch.setattr(trainee, "training_cases", lambda *a: [c for c in all_cases(*a) if c.op == "adamw_update"])
    monkeypatch.setattr(kernel_proof, "is_needed", lambda _: backend.mode() != "reference")
    monkeypatch.setattr(backend, "_settled", {})
    monkeypatch.setattr(backend, "candidates", lambda *_: list(ms))
    monkeypatch.setattr(trials, "milliseconds", lambda _, device: ms[backend.choose("adamw_update", device)])
    monkeypatch.setattr(adamw_update_triton, "BLOCK", 1 << 19)
    return ms


def test_a_wrong_kernel_never_touches_the_weights(choice_of_optimizer_kernel, run, monkeypatch, capsys):
    launch = adamw_update_triton.launch

    def launch_uphill(*flats, settings, **others):
        launch(*flats, settings=settings._replace(lr=-settings.lr), **others)

    monkeypatch.setattr(adamw_update_triton, "launch", launch_uphill)
    plain, _ = run("plain", kernels="reference")
    weights, record = run("planted")
    assert record["kernels"] == {"adamw_update": "reference"}
    assert capsys.readouterr().err.count("adamw_update: its triton form is wrong by") == 1
    assert largest_difference(weights, plain) < 2e-6


def test_a_resumed_run_keeps_a_kernel_that_is_slower_now(choice_of_optimizer_kernel, run, tmp_path):
    whole, record = run("whole")
    assert record["kernels"] == {"adamw_update": "triton"}
    shutil.rmtree(tmp_path / "cache")
    choice_of_optimizer_kernel["triton"] = 9
    assert run("new")[1]["kernels"] == {"adamw_update": "reference"}
    resumed, kept = run("resumed", resumes="whole")
    assert (kept, largest_difference(resumed, whole)) == (record, 0)


@pytest.fixture
def dali_by_default(monkeypatch):
    pytest.importorskip("nvidia.dali")
    choose = decoders.choose_decoder
    monkeypatch.setattr(decoders, "choose_decoder", lambda name, on: choose(name.replace("auto", "dali"), on))


def swap_colours(patch):
    decode = DaliDecoder._run

    def swapping(self, pictures, pixels, slots):
        decode(self, pictures, pixels, slots)
        pixels[slots] = pixels[slots].flip(-1)

    patch.setattr(DaliDecoder, "_run", swapping)


@pytest.mark.usefixtures("dali_by_default")
def test_a_wrong_dali_is_replaced_for_the_whole_run(run, monkeypatch, capsys):
    assert run("sound")[1]["decoder"] == "dali"
    plain, _ = run("plain", decoder="pillow")
    with monkeypatch.context() as patch:
        swap_colours(patch)
        weights, record = run("planted")
        assert capsys.readouterr().err.count("DALI differs from Pillow by") == 1
        with pytest.raises(UserError, match="the image decoder dali differs from Pillow"):
            run("asked", decoder="dali")
    assert (record["decoder"], largest_difference(weights, plain)) == ("pillow", 0)
    resumed, kept = run("resumed", resumes="planted")
    assert (kept, largest_difference(resumed, plain)) == (record, 0)


@pytest.mark.usefixtures("dali_by_default")
def test_a_dali_that_does_not_start_is_replaced(monkeypatch, capsys):
    def refuse(_):
        raise RuntimeError("the driver is too old\nand a long trace")

    monkeypatch.setattr(DaliDecoder, "_build", refuse)
    assert type(decoders.make_decoder("auto", 32, torch.device("cpu"))) is decoders.PillowDecoder
    assert capsys.readouterr().err == (
        "DALI does not start (RuntimeError: the driver is too old), so Pillow decodes the images.\n"
    )


def test_a_graph_that_leaves_out_the_backward_pass_is_not_used(run, monkeypatch, capsys):
    def without_backward(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(flat_engine, "write_gradients", lambda *_: None)
            return function(*arguments)

    plain, _ = run("plain")
    monkeypatch.setattr(preparation, "uses_graphs", lambda *_: True)
    plant_graphs(monkeypatch, without_backward)
    weights, record = run("planted")
    assert capsys.readouterr().err.count("The CUDA graph of a training pass differs from a plain pass") == 1
    assert record["cuda_graphs"] is False
    assert largest_difference(weights, plain) < 2e-6

    plant_graphs(monkeypatch, lambda function, *arguments: function(*arguments))
    assert run("resumed", resumes="planted")[1]["cuda_graphs"] is False
    weights, record = run("sound")
    assert record["cuda_graphs"] is True
    assert largest_difference(weights, plain) < 2e-6
