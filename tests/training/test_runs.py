"""A run's folder, its checkpoints, and faults in the middle of it."""

import errno
import json
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mi_fast
from mi_fast.models.ofa.network.ofa import OFA
from mi_fast.runtime.errors import UserError
from mi_fast.schema.scores import Scores
from mi_fast.training import checkpoints
from mi_fast.training.config import read_config
from mi_fast.training.run import train
from mi_fast.training.run_folder import RunFolder
from tests.support import largest_difference, quick_train, read_jsonl, run_cli, weights_of, write_jsonl

KEYS = {"steps": 6, "save_every": 2, "log_every": 1}


@pytest.fixture(scope="module")
def finished(squares, tmp_path_factory):
    return quick_train(squares, tmp_path_factory.mktemp("finished") / "run", **KEYS).parent


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def saved(run):
    return [path.name for path in sorted((run / "checkpoints").iterdir())]


def test_a_run_folder_holds_settings_metrics_events_and_the_model(finished, tmp_path):
    metrics = read_jsonl(finished / "metrics.jsonl")
    assert [line["step"] for line in metrics] == [1, 2, 3, 4, 5, 6]
    assert [line["lr"] for line in metrics] == pytest.approx([1e-3 * (1 - step / 6) for step in range(6)])
    assert all(line["samples_per_s"] > 0 for line in metrics)
    events = EventAccumulator(str(finished / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([line["loss"] for line in metrics])
    assert saved(finished) == ["step-00000004", "step-00000006"]
    again = train(read_config(str(finished / "config.yaml"), {"output": tmp_path / "again"}))
    assert largest_difference(weights_of(again), weights_of(finished / "model")) == 0


def test_warm_up_precedes_the_decay(squares, tmp_path):
    quick_train(squares, tmp_path, steps=4, warmup=0.5, schedule="cosine", log_every=1)
    assert [line["lr"] for line in read_jsonl(tmp_path / "metrics.jsonl")] == pytest.approx([5e-4, 1e-3, 1e-3, 5e-4])


def test_a_finished_run_is_left_alone_even_if_its_data_has_moved(run, squares, tmp_path):
    before = (run / "model/model.safetensors").stat().st_mtime_ns
    quick_train(shutil.copytree(squares, tmp_path / "moved"), run, **KEYS | {"micro_batch": 1})
    assert (run / "model/model.safetensors").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"lr": 0.5}, r"lr \(0.001 then, 0.5 now\)"),
        ({"steps": 9, "seed": 1}, "steps .*, seed "),
        ({"lora_rank": 2, "allow_changes": True}, "lora_rank"),
    ],
)
def test_other_settings_are_refused_by_name(keys, named, run, squares):
    with pytest.raises(UserError, match=named):
        quick_train(squares, run, **KEYS | keys)


@pytest.mark.parametrize(
    ("file", "old", "named"), [("train.jsonl", "r1", "data"), ("instructions.yaml", "Say", "instructions")]
)
def test_other_data_is_refused(file, old, named, run, squares, tmp_path):
    data = shutil.copytree(squares, tmp_path / "data")
    (data / file).write_text((data / file).read_text().replace(old, "xy"))
    with pytest.raises(UserError, match=f"differs in the content of the {named}"):
        quick_train(data, run, **KEYS)


def test_a_run_can_be_extended_knowingly(run, squares):
    quick_train(squares, run, **KEYS | {"steps": 8, "allow_changes": True})
    assert [line["step"] for line in read_jsonl(run / "metrics.jsonl")] == list(range(1, 9))


def test_a_folder_of_other_files_is_not_taken_over(squares, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="is not a run"):
        quick_train(squares, tmp_path, **KEYS)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("file", ["model.safetensors", "optimizer.safetensors", "state.json"])
def test_a_damaged_newest_checkpoint_costs_only_itself(file, run, finished, squares, capsys):
    shutil.rmtree(run / "model")
    path = run / "checkpoints/step-00000006" / file
    content = bytearray(path.read_bytes())
    content[-2] ^= 1
    path.write_bytes(content)
    quick_train(squares, run, **KEYS)
    assert f"step-00000006 is damaged ({file}" in capsys.readouterr().err
    assert largest_difference(weights_of(run / "model"), weights_of(finished / "model")) == 0


def test_a_full_disk_costs_only_that_checkpoint(squares, finished, tmp_path, monkeypatch, capsys):
    write = checkpoints.write_tensors

    def full_at_step_4(tensors, path):
        if "step-00000004" in str(path):
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(tensors, path)

    monkeypatch.setattr(checkpoints, "write_tensors", full_at_step_4)
    model = quick_train(squares, tmp_path, **KEYS)
    assert "step-00000004 could not be written (No space left on device)" in capsys.readouterr().err
    assert saved(tmp_path) == ["step-00000002", "step-00000006"]
    assert largest_difference(weights_of(model), weights_of(finished / "model")) == 0


def test_pruning_keeps_the_best(run):
    shutil.copytree(run / "checkpoints/step-00000004", run / "checkpoints/step-00000002")
    for step, score in ((2, 70), (4, 50), (6, 60)):
        scores = Scores(aggregate=score, aggregate_max=score, sensitivity=None, text_aggregate=None, tasks={})
        write_jsonl(run / f"valid/step-{step:08d}/scores.json", [scores.to_json()])
    folder = RunFolder(run)
    folder.checkpoints.prune(1, folder.best_step())
    assert saved(run) == ["step-00000002", "step-00000006"]


def test_validation_is_what_evaluate_gives(squares, tuned, tmp_path, capsys):
    keys = {"model": str(tuned), "bins": None, "bpe_size": None, "steps": 4, "eval_every": 2}
    quick_train(squares, tmp_path / "run", valid_data=squares / "test.jsonl", **keys)
    assert (
        run_cli(capsys, "evaluate", "--model", tmp_path / "run", "--data", squares, "--output", tmp_path / "e")[0] == 0
    )
    during, after = (
        json.loads((path / "scores.json").read_text())
        for path in (tmp_path / "run/valid/step-00000004", tmp_path / "e")
    )
    assert during["tasks"] == after["tasks"]
    assert during["aggregate"] > 0
    logged = {line["step"]: line.get("valid_aggregate") for line in read_jsonl(tmp_path / "run/metrics.jsonl")}
    assert logged[4] == after["aggregate"]
    assert logged[2] is not None


def poison(monkeypatch, calls):
    """Makes the loss NaN on those calls of the model. Call 0 comes first in step 1, but under ZeRO-3, in the set-up."""
    forward, count = OFA.forward, iter(range(1000))
    monkeypatch.setattr(OFA, "forward", lambda *args: forward(*args) * (torch.nan if next(count) in calls else 1))


@pytest.mark.parametrize(
    ("ds_config", "precision"),
    [
        ("zero0", "fp32"),
        ("zero0", "bf16"),
        ("zero1", "fp32"),
        ("zero2", "fp32"),
        ("zero2", "bf16"),
        ("zero2_offload", "fp32"),
        ("zero2_offload", "bf16"),
        ("zero3", "fp32"),
    ],
)
def test_a_step_that_is_not_finite_is_skipped_and_counted(ds_config, precision, squares, tmp_path, monkeypatch):
    poison(monkeypatch, {2 if ds_config == "zero3" else 1})
    model = quick_train(squares, tmp_path, ds_config, steps=3, log_every=1, precision=precision)
    metrics = read_jsonl(tmp_path / "metrics.jsonl")
    assert [(line["skipped_steps"], line["loss"] is None) for line in metrics] == [(0, False), (1, True), (1, False)]
    assert all(tensor.isfinite().all() for tensor in weights_of(model).values())
    assert json.loads((tmp_path / "checkpoints/step-00000003/state.json").read_text())["counters"] == {"step": 2}


def test_several_in_a_row_stop_the_run_and_keep_the_last_good_checkpoint(squares, tmp_path, monkeypatch):
    poison(monkeypatch, range(2, 1000))
    with pytest.raises(UserError, match=r"step 7: 5 steps in a row .* rows \S+train.jsonl:\d+"):
        quick_train(squares, tmp_path, steps=20, save_every=1, keep_checkpoints=1)
    assert saved(tmp_path) == ["step-00000002"]
    assert not (tmp_path / "model").exists()


@pytest.mark.usefixtures("fp16_on_any_cpu")
@pytest.mark.parametrize("stage", [0, 2])
def test_the_loss_scale_finds_its_level_and_resumes(stage, squares, tmp_path):
    ds_config = tmp_path / "ds.json"
    fp16 = {"enabled": True, "initial_scale_power": 24, "hysteresis": 1}
    ds_config.write_text(json.dumps({"fp16": fp16, "zero_optimization": {"stage": stage}}))
    keys = {"steps": 16, "save_every": 4, "keep_checkpoints": 9, "batch_size": 2}
    model = quick_train(squares, tmp_path / "a", ds_config, **keys)
    assert 5 < read_jsonl(tmp_path / "a/metrics.jsonl")[-1]["skipped_steps"] < 16
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("model", "step-*08", "step-*1?"))
    assert (
        largest_difference(weights_of(quick_train(squares, tmp_path / "b", ds_config, **keys)), weights_of(model)) == 0
    )


def test_over_one_percent_of_unreadable_images_is_an_error(squares, tmp_path):
    data = shutil.copytree(squares, tmp_path / "data")
    (data / "img/0-3.png").write_text("<html>")
    with pytest.raises(UserError, match=r"train.jsonl:1[01]: image \S+0-3.png: not a picture.*over 1%"):
        quick_train(data, tmp_path / "run", epochs=1)
    (data / "img/0-3.png").unlink()
    with pytest.raises(UserError, match=r"train.jsonl:10: image \S+0-3.png: no such file; .* \(2 of 24"):
        quick_train(data, tmp_path / "other", epochs=1)


def test_a_bad_row_in_the_middle_of_a_run_saves_first(squares, tmp_path, monkeypatch):
    monkeypatch.setattr("mi_fast.models.ofa.training.loading.check_ahead", lambda *_: None)  # As if not sampled.
    rows = read_jsonl(squares / "train.jsonl")
    data = write_jsonl(tmp_path / "rows.jsonl", [*rows, rows[1] | {"target": [0, 0, 900, 900]}])
    keys = {"image_root": squares, "instructions": squares / "instructions.yaml", "batch_size": 1, "log_every": 1}
    with pytest.raises(UserError, match=r"rows\.jsonl:25: the box .* lies outside"):
        quick_train(data, tmp_path / "run", **keys)
    done = len(read_jsonl(tmp_path / "run/metrics.jsonl"))
    assert saved(tmp_path / "run") == [f"step-{done:08d}"]


def test_running_out_of_memory_names_the_key(squares, tmp_path, monkeypatch):
    monkeypatch.setattr(OFA, "forward", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(UserError, match="out of memory; lower micro_batch"):
        quick_train(squares, tmp_path, steps=1)


@pytest.mark.parametrize("ds_config", ["zero2", "zero3"])
def test_lora_trains_adapters_only_resumes_and_exports_merged(ds_config, squares, tuned, tmp_path):
    keys = KEYS | {"model": str(tuned), "bins": None, "bpe_size": None, "lora_rank": 2, "precision": "bf16"}
    model = quick_train(squares, tmp_path / "a", ds_config, **keys)
    before, after = weights_of(tuned), weights_of(model)
    assert before.keys() == after.keys()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {
        name for name in before if ".layers." in name and name.endswith(("proj.weight", "fc1.weight", "fc2.weight"))
    }
    assert all(torch.linalg.matrix_rank(after[name] - before[name], rtol=1e-3) == 2 for name in changed)
    rows = read_jsonl(squares / "test.jsonl")
    assert mi_fast.load(model).predict(rows, image_root=squares) == mi_fast.load(
        tmp_path / "a/checkpoints/step-00000006"
    ).predict(rows, image_root=squares)
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("model", "step-*6"))
    assert largest_difference(weights_of(quick_train(squares, tmp_path / "b", ds_config, **keys)), after) == 0


def test_a_frozen_resnet_keeps_its_exact_weights(squares, tuned, tmp_path):
    keys = {"model": str(tuned), "bins": None, "bpe_size": None, "steps": 2, "precision": "bf16"}
    before, after = weights_of(tuned), weights_of(quick_train(squares, tmp_path, freeze_resnet=True, **keys))
    same = {name for name in before if torch.equal(before[name], after[name])}
    assert {name for name in before if "embed_images" in name} <= same
    assert "encoder.image_proj.weight" not in same


@pytest.mark.parametrize("batchnorm", ["frozen", "live"])
def test_only_live_batchnorm_moves_the_statistics(batchnorm, squares, tuned, tmp_path):
    keys = {"model": str(tuned), "bins": None, "bpe_size": None, "steps": 2, "batchnorm": batchnorm}
    name = "encoder.embed_images.bn1.running_mean"
    assert torch.equal(weights_of(tuned)[name], weights_of(quick_train(squares, tmp_path, **keys))[name]) == (
        batchnorm == "frozen"
    )


def test_a_task_name_model_is_evaluated_with_task_names(squares, tmp_path, capsys):
    quick_train(squares, tmp_path / "run", steps=1, prompt_mode="task_name")
    run_cli(capsys, "evaluate", "--model", tmp_path / "run", "--data", squares, "--output", tmp_path / "e")
    first = read_jsonl(tmp_path / "e/predictions.jsonl")[0]
    assert first["prompt"]["parts"][::2] == [" colour;", "\n\n[Options]: red||||green||||blue"]
    assert json.loads((tmp_path / "e/scores.json").read_text())["sensitivity"] is None
