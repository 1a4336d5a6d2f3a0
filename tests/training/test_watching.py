"""Watching a run: its best checkpoint, early stopping, the loss in a log, and the trackers' own offline stores."""

import json
import shutil
import struct

import pytest

import mi_fast
from mi_fast.models import families
from mi_fast.models.runs import model_path, resolve_model
from mi_fast.runtime.errors import UserError
from mi_fast.training import loop
from mi_fast.training.config import TrainConfig
from mi_fast.training.run import train
from tests.support import largest_difference, quick_train, read_jsonl, weights_of, write_jsonl
from tests.training.test_trainee import WEIGHTS_FILE, WORDS, ToyFamily

EARLY = {"steps": 20, "eval_every": 2, "patience": 3}  # The toy is perfect at its first validation, so it stops at 8.


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setattr(families, "families", lambda: [ToyFamily()])
    pairs = zip(WORDS, WORDS[1:] + WORDS[:1])
    rows = [{"task": "a/b?", "instruction": "After <TEXT>?", "text": word, "target": after} for word, after in pairs]
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    usual = {"model": "toy", "data": data, "valid_data": data, "steps": 6, "batch_size": 4, "lr": 0.5, "log_every": 1}

    def run(name="run", overwrite=False, **keys):
        return train(TrainConfig(output=tmp_path / name, **usual | keys), overwrite=overwrite)

    return run


def crashes(toy, monkeypatch, after_step, **keys):
    step = loop.Trainer._step

    def failing(trainer, *arguments):
        if trainer.progress.step == after_step:
            raise RuntimeError("a crash")
        step(trainer, *arguments)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="a crash"):
        patch.setattr(loop.Trainer, "_step", failing)
        toy(**keys)


def test_a_log_shows_each_logged_loss(toy, tmp_path, capsys):
    toy(log_every=2)
    log, lines = capsys.readouterr().err, read_jsonl(tmp_path / "run/metrics.jsonl")
    assert [line["step"] for line in lines] == [1, 2, 4, 6]
    for line in lines:
        assert f"Training: {line['step']}/6 loss {line['loss']:.3f}" in log


def test_early_stopping_is_the_same_after_a_crash_and_stays_stopped(toy, tmp_path, monkeypatch, capsys):
    unbroken = toy("unbroken", **EARLY)
    log = capsys.readouterr().err
    assert "Stopping early at step 8 of 20: no better score in 3 validations." in log
    assert log.endswith(f"The best on validation is {tmp_path}/unbroken:best: step 2, with 100.00.\n")
    assert resolve_model(f"{tmp_path}/unbroken:best") == f"{tmp_path}/unbroken/checkpoints/step-00000002"

    crashes(toy, monkeypatch, after_step=5, **EARLY)
    assert (toy(**EARLY) / WEIGHTS_FILE).read_bytes() == (unbroken / WEIGHTS_FILE).read_bytes()
    shutil.rmtree(tmp_path / "run/model")  # As after a crash between the last validation and the export.
    assert (toy(**EARLY) / WEIGHTS_FILE).read_bytes() == (unbroken / WEIGHTS_FILE).read_bytes()

    toy(**EARLY)
    assert "has stopped early already" in capsys.readouterr().err
    with pytest.raises(UserError, match="raise patience to go on"):
        toy(**EARLY, lr=0.1, allow_changes=True)
    toy(**EARLY | {"patience": 4}, allow_changes=True)
    assert read_jsonl(tmp_path / "run/metrics.jsonl")[-1]["step"] == 10


def test_patience_needs_validations():
    with pytest.raises(UserError, match="needs eval_every"):
        TrainConfig(patience=2)


def test_run_best_names_a_model_to_load_and_to_tune(squares, tmp_path):
    run = tmp_path / "run"
    keys = {"steps": 2, "eval_every": 1, "valid_data": squares / "test.jsonl", "valid_rows_per_task": 1}
    quick_train(squares, run, **keys)
    for step, score in ((1, 60), (2, 50)):
        file = run / f"valid/step-{step:08d}/scores.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"aggregate": score}))
    rows = [{"instruction": "Is it?", "options": ["yes", "no"]}]
    best, first, last = (mi_fast.load(name).predict(rows) for name in (f"{run}:best", *sorted(run.glob("check*/*"))))
    assert best == first != last

    tuning = {"model": f"{run}:best", "bins": None, "bpe_size": None, "steps": 1, "lr": 0}
    tuned = quick_train(squares, tmp_path / "tuned", **tuning)
    assert largest_difference(weights_of(tuned), weights_of(run / "checkpoints/step-00000001")) == 0
    with pytest.raises(UserError, match="is not a run with a validated checkpoint"):
        mi_fast.load(f"{tmp_path}/tuned:best")
    assert model_path(f"{tmp_path}/absent:best") is None


def losses(run):
    return {(line["step"], line["loss"]) for line in read_jsonl(run / "metrics.jsonl")}


@pytest.fixture
def mlflow_store(tmp_path, monkeypatch):
    """The tests share a database, which takes seconds to make, and each has its own experiment."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.parent}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    monkeypatch.chdir(tmp_path)
    return pytest.importorskip("mlflow").MlflowClient()


def test_mlflow_gets_one_run_for_ours_and_a_new_one_after_overwrite(toy, mlflow_store, tmp_path, monkeypatch):
    def tracked():
        return mlflow_store.search_runs([mlflow_store.get_experiment_by_name(tmp_path.name).experiment_id])

    crashes(toy, monkeypatch, after_step=2, save_every=2)
    assert mlflow_store.get_experiment_by_name(tmp_path.name) is None
    crashes(toy, monkeypatch, after_step=4, save_every=2, log_to="mlflow")
    assert tracked()[0].info.status == "KILLED"
    toy(log_to="mlflow", save_every=3)
    (run,) = tracked()
    history = mlflow_store.get_metric_history(run.info.run_id, "loss")
    assert sorted((metric.step, metric.value) for metric in history) == sorted(losses(tmp_path / "run"))
    assert (run.info.status, run.data.params["lr"], run.data.tags["now.save_every"]) == ("FINISHED", "0.5", "3")
    assert run.data.metrics["valid/a/b_"] == 100
    toy(log_to="mlflow", lr=0.1, overwrite=True)
    assert len(tracked()) == 2


def test_a_tracker_that_fails_stops_only_a_run_that_has_not_begun(toy, mlflow_store, monkeypatch, capsys):
    log_batch = type(mlflow_store).log_batch

    def failing(client, run_id, metrics=(), **others):
        if metrics:
            raise RuntimeError("it is down")
        log_batch(client, run_id, **others)

    monkeypatch.setattr(type(mlflow_store), "log_batch", failing)
    assert toy(log_to="mlflow").exists()
    assert capsys.readouterr().err.count("MLflow could not be written (it is down); training goes on.") == 1
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://")
    with pytest.raises(UserError, match="log_to=mlflow: MLflow did not start"):
        toy("other", log_to="mlflow")


def wandb_records(path):
    """Its file is a LevelDB log: a header, then blocks of chunks, of which a record may take several."""
    from wandb.proto.wandb_internal_pb2 import Record

    header_bytes, block_bytes, last_kinds = 7, 32768, (1, 4)
    content, at, record = path.read_bytes(), header_bytes, b""
    while at < len(content):
        if (left := block_bytes - at % block_bytes) < header_bytes:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        record += content[at + header_bytes : at + header_bytes + length]
        at += header_bytes + length
        if kind in last_kinds:
            yield Record.FromString(record)
            record = b""


def test_wandb_gets_one_run_for_ours(toy, tmp_path, monkeypatch):
    for variable in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb")
    try:
        crashes(toy, monkeypatch, after_step=3, save_every=2, log_to="wandb")
        toy(log_to="wandb")
    finally:
        wandb.teardown()
    files = sorted(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]
    runs = [record.run for record in records if record.HasField("run")]
    assert len(files) == 2
    assert len({run.run_id for run in runs}) == 1
    assert (runs[0].project, {item.key: item.value_json for item in runs[0].config.update}["lr"]) == ("mi_fast", "0.5")
    lines = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
    ]
    assert {(line["step"], line["loss"]) for line in lines if "loss" in line} == losses(tmp_path / "run")
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [1, 0]


def test_a_tracker_without_its_extra_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("mi_fast.runtime.extras.find_spec", lambda module: None)
    with pytest.raises(UserError, match=r"log_to=wandb needs the extra wandb"):
        TrainConfig(log_to="wandb")
