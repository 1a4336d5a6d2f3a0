"""`predict`, `evaluate`, the Python API and `doctor`, on a machine with two GPUs."""

import json

import pytest
import torch

import mi_fast
from mi_fast.kernels import backend
from tests.null_gpu.counters import counters, counting
from tests.rehearsal.common import small_model
from tests.support import read_jsonl, run_cli, write_jsonl, write_squares


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    write_jsonl(folder / "test.jsonl", write_squares(folder, 4))
    return folder


@pytest.fixture(autouse=True)
def default_kernels():
    with backend.use("auto"):
        yield


def answer_squares(loaded, squares, **decoding):
    rows = read_jsonl(squares / "test.jsonl")
    results = loaded.predict(rows, image_root=squares, instructions=squares / "instructions.yaml", **decoding)
    assert len(results) == len(rows)


def test_one_question_compiles_nothing(model, squares, capsys):
    question = "--instruction", "What is this?", "--image", squares / "img/0-0.png"
    with counting() as counts:
        status, answer, errors = run_cli(capsys, "predict", "--model", model, *question)
    assert status == 0, errors
    assert answer.strip()
    assert counts["launches"] > 0
    assert counts["compiled_graphs"] == 0


def test_a_short_answer_needs_no_memory_for_the_longest_allowed(model):
    loaded = mi_fast.load(model)

    def peak_bytes(max_tokens):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        loaded.predict([{"instruction": "Say something."}], max_tokens=max_tokens)
        return torch.cuda.max_memory_allocated() - before

    peak_bytes(8)  # The libraries allocate their workspaces.
    assert peak_bytes(512) <= 1.1 * peak_bytes(8)


@pytest.mark.parametrize("mode", ["auto", "triton"])
def test_a_model_on_the_second_gpu_launches_nothing_on_the_first(mode, model, squares):
    before = list(counters.launches_by_device)
    with backend.use(mode):
        answer_squares(mi_fast.load(model, device="cuda:1", cuda_graphs=mode == "triton"), squares, beam=2)
    assert counters.launches_by_device[0] == before[0]
    assert counters.launches_by_device[1] > before[1]
    assert torch.cuda.current_device() == 0


def test_repeated_questions_replay_graphs(model, squares):
    loaded = mi_fast.load(model, cuda_graphs=True, batch_size=1)
    for _ in range(2):
        answer_squares(loaded, squares)
    with counting() as counts:
        answer_squares(loaded, squares)
    assert counts["replays"] >= 12
    assert (counts["captures"], counts["compiled_graphs"], counts["loaded_kernels"]) == (0, 0, 0)


@pytest.mark.parametrize("flags", [[], ["--kernels=triton", "--beam=3", "--decode=free"]], ids=str)
def test_evaluate(flags, model, squares, tmp_path, capsys):
    paths = "--model", model, "--data", squares, "--output", tmp_path
    status, _, errors = run_cli(capsys, "evaluate", "--gpus=1", *paths, *flags)
    assert status == 0, errors
    assert set(json.loads((tmp_path / "scores.json").read_text())["tasks"]) == {"colour", "find", "echo"}


def test_doctor(capsys):
    status, table, errors = run_cli(capsys, "doctor")
    assert status == 0, table + errors
    assert torch.cuda.get_device_name() in table
    assert "on the GPU" in table
