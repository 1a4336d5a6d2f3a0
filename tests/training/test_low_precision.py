"""bf16 and fp16 take the steps that fp32 takes, on one rank and two: as far, and in the same direction."""

import json
import subprocess

import pytest
import torch
from safetensors.torch import load_file

from tests.processes import deepspeed_command, environment
from tests.support import quick_train, read_jsonl, weights_of, write_jsonl

# With eps far above the gradient's elements the update follows the gradient's size, which Adam would otherwise hide.
# The rate is so low that bf16 weights alone, without fp32 masters, would hardly move.
KEYS = {"steps": 2, "batch_size": 7, "micro_batch": 2, "dropout": 0, "log_every": 1, "eps": 0.1, "lr": 1e-2}
KEYS |= {"weight_decay": 0, "clip_norm": 0.5, "bins": None, "bpe_size": None}
SCALED = {"enabled": True, "initial_scale_power": 8}
ON = {"enabled": True}


def zero(stage, **settings):
    return {"zero_optimization": {"stage": stage, **settings}}


FILES = {f"bf16-zero{stage}": {"bf16": ON} | zero(stage) for stage in range(4)}
FILES |= {f"fp16-zero{stage}": {"fp16": SCALED} | zero(stage) for stage in range(4)}
FILES["bf16-offload"] = {"bf16": ON} | zero(2, offload_optimizer={"device": "cpu"})
FILES["bf16-own-step"] = {"bf16": ON} | zero(2, reduce_scatter=False)
FILES["bf16-summed-in-fp32"] = {"bf16": ON, "communication_data_type": "fp32"} | zero(2, reduce_bucket_size=9000)
FILES["fp16-fixed-scale"] = {"fp16": ON | {"loss_scale": 64}} | zero(2)


@pytest.fixture(scope="module")
def jobs(squares, start, tmp_path_factory):
    """The arguments of `quick_train` for each DeepSpeed file, but for the output."""
    folder = tmp_path_factory.mktemp("files")
    for name, document in FILES.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    keys = KEYS | {"data": str(squares), "model": str(start)}
    return {name: keys | {"ds_config": str(folder / f"{name}.json")} for name in FILES}


@pytest.fixture(scope="module")
def exact(squares, start, tmp_path_factory):
    run = tmp_path_factory.mktemp("exact")
    quick_train(squares, run, "zero0", model=str(start), precision="fp32", **KEYS)
    assert min(logged(run, "grad_norm")) > KEYS["clip_norm"], "the test must exercise clipping"
    return run


def one_row_job(folder, start):
    """Nothing but dropout makes one pass differ from another."""
    data = write_jsonl(folder / "row.jsonl", [{"instruction": "Say red", "target": "red"}])
    return KEYS | {"data": str(data), "model": str(start), "lr": 0, "dropout": 0.3, "precision": "fp32"}


@pytest.fixture(scope="module")
def on_two_ranks(jobs, start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    listed = [keys | {"output": str(folder / name)} for name, keys in jobs.items()]
    listed.append(one_row_job(folder, start) | {"output": str(folder / "dropout"), "batch_size": 2})
    (folder / "jobs.json").write_text(json.dumps(listed))
    command = deepspeed_command(2, "--module", "tests.training.rank_jobs", folder / "jobs.json")
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


def logged(run, key):
    return [line[key] for line in read_jsonl(run / "metrics.jsonl")]


def update(run, start, *, of_matrices):
    """Matrices and vectors lie in different flats, and a fault in the vectors' would be lost among the matrices."""
    before, after = weights_of(start), weights_of(run / "model")
    names = [name for name in sorted(before) if (before[name].ndim > 1) == of_matrices]
    return torch.cat([(after[name].double() - before[name]).flatten() for name in names])


def assert_steps_alike(run, exact, start):
    assert logged(run, "skipped_steps") == [0, 0]
    assert logged(run, "loss") == pytest.approx(logged(exact, "loss"), rel=0.01)
    assert logged(run, "grad_norm") == pytest.approx(logged(exact, "grad_norm"), rel=0.02)
    for of_matrices in (True, False):
        found, wanted = (update(each, start, of_matrices=of_matrices) for each in (run, exact))
        assert torch.cosine_similarity(found, wanted, dim=0) > 0.99
        assert found.norm().item() == pytest.approx(wanted.norm().item(), rel=0.02)


@pytest.mark.usefixtures("fp16_on_any_cpu")
@pytest.mark.parametrize("name", FILES)
def test_one_rank_steps_as_fp32_does(name, jobs, exact, start, tmp_path):
    quick_train(output=tmp_path, **jobs[name])
    assert_steps_alike(tmp_path, exact, start)


@pytest.mark.parametrize("name", FILES)
def test_two_ranks_step_as_fp32_does(name, on_two_ranks, exact, start):
    assert_steps_alike(on_two_ranks / name, exact, start)


def test_each_step_and_each_rank_drops_out_differently(on_two_ranks, start, tmp_path):
    quick_train(output=tmp_path / "run", **one_row_job(tmp_path, start) | {"batch_size": 1})
    first, second = logged(tmp_path / "run", "loss")
    assert first != pytest.approx(second, rel=1e-4)
    assert first != pytest.approx(logged(on_two_ranks / "dropout", "loss")[0], rel=1e-4)


def test_many_micro_batches_lose_nothing_in_their_sum(start, tmp_path):
    """64 equal terms add up exactly in fp32. In bf16 each partial sum would be rounded."""
    keys = one_row_job(tmp_path, start) | {"dropout": 0, "steps": 1, "micro_batch": 1, "precision": "bf16"}
    moments = []
    for count in (1, 64):
        quick_train(output=tmp_path / str(count), **keys | {"batch_size": count})
        stored = load_file(tmp_path / f"{count}/checkpoints/step-00000001/optimizer.safetensors")
        moments.append(stored["exp_avg/decoder.layers.0.fc1.weight"])
    assert moments[0].any()
    torch.testing.assert_close(*moments, rtol=1e-5, atol=0)
