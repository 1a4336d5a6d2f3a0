import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from mi_fast.cli import studies as commands
from mi_fast.cli.main import main
from mi_fast.models.ofa.checkpoints.layouts import EMBEDDING
from mi_fast.models.ofa.checkpoints.scratch import scratch_bundle
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.network.architecture import SIZES, Architecture
from tests.support import largest_difference, read_jsonl, run_cli, weights_of, write_jsonl

TINY = [
    "steps=2", "batch_size=4", "image_size=32", "bpe_size=400", "valid_rows_per_task=0",
    "--scenes=20", "--eval-rows=1", "--analysis-rows=1", "--no-probes",
]  # fmt: skip


def entries(output, study):
    """By label and seed: the folders of its run, evaluation and analyses."""
    listed = json.loads((output / study / "study.json").read_text())["entries"]
    return {(e["label"], e["seed"]): [(output / study / own).resolve() for own in e["folders"]] for e in listed}


def settings(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def study(capsys, *arguments):
    status, out, error = run_cli(capsys, "study", *arguments)
    assert status == 0, error
    return out, error


def listed_jobs(capsys, *arguments):
    """By folder, each job's label, command and state."""
    out, _ = study(capsys, *arguments, "--dry-run")
    found = re.findall(r"^ (\S.*?) +\d+ +(train|evaluate|attention|probe) +\d* *(done|to do) +(\S+)", out, re.M)
    return {folder: (label, command, state) for label, command, state, folder in found}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """With the study `strategies` done on the demo's scenes."""
    folder = tmp_path_factory.mktemp("studies")
    with pytest.raises(SystemExit) as ended:
        main(["study", "strategies", f"output={folder}", *TINY])
    assert not ended.value.code
    return folder


@pytest.fixture
def launched(monkeypatch):
    """The arguments of each job that is run."""
    seen, launch = [], commands._launch
    monkeypatch.setattr(commands, "_launch", lambda *arguments: (seen.append(arguments[-1]), launch(*arguments)))
    return seen


def test_every_strategy_starts_from_the_untuned_model_and_meets_the_same_rows(output):
    arms = {label: folders for (label, _), folders in entries(output, "strategies").items()}
    assert list(arms) == ["Untuned", "TaskName", "MultiInstruct", "NaturalInstruct", "MixedInstruct", "SeqInstruct"]
    start = arms.pop("Untuned")[0]
    assert settings(start)["templates_per_task"] == 1
    assert [settings(run)["mixture"] for run, _ in arms.values()] == [
        "multimodal", "multimodal", "text", "mixed", "sequential",
    ]  # fmt: skip
    scores = {label: json.loads((evaluation / "scores.json").read_text()) for label, (_, evaluation) in arms.items()}
    for label, (run, _) in arms.items():
        assert Path(settings(run)["model"]) == start / "model"
        assert (run / "model/vocab.json").read_text() == (start / "model/vocab.json").read_text()
        assert scores[label]["data"] == scores["TaskName"]["data"]
        assert None not in (scores[label]["aggregate"], scores[label]["text_aggregate"])
        assert Path(scores[label]["model"]["name"]) == run / "model"
    assert scores["TaskName"]["model"]["prompt_mode"] == "task_name"


def test_the_demos_scenes_are_marked_and_get_no_published_figures(output):
    page = (output / "strategies/report.html").read_text()
    assert "generated scenes" in page
    assert "trained from scratch" in page
    assert "(published)" not in page


def test_finished_work_is_skipped(output, capsys, launched):
    _, error = study(capsys, "strategies", "--output", output, *TINY, "log_every=1")
    assert not launched
    assert "demo's generated scenes" in error


def test_attention_trains_nothing_after_strategies(output, capsys, launched, monkeypatch):
    monkeypatch.setattr("mi_fast.evaluation.attention.draw_layers", lambda *_: None)  # Slow, and tested elsewhere.
    study(capsys, "attention", "--output", output, *TINY)
    assert [arguments[0] for arguments in launched] == ["attention"] * 5
    assert "NaturalInstruct" in (output / "attention/report_tables/text-to-image-attention-attention.csv").read_text()


def test_five_instructions_are_the_multiinstruct_run(output, capsys):
    study(capsys, "instructions", "--output", output, *TINY)
    runs = [folders[0] for folders in entries(output, "instructions").values()]
    assert [settings(run)["templates_per_task"] for run in runs] == [1, 2, 3, 4, None]
    assert runs[-1] == entries(output, "strategies")["MultiInstruct", 0][0]


def test_clusters_add_up_to_multiinstruct_and_then_mixedinstruct(output, capsys):
    study(capsys, "clusters", "--output", output, *TINY)
    runs, shared = [folders[0] for folders in entries(output, "clusters").values()], entries(output, "strategies")
    assert [settings(run)["clusters"] for run in runs[:4]] == [[1], [1, 2], [1, 2, 3], [1, 2, 3, 4]]
    assert runs[4:] == [shared["MultiInstruct", 0][0], shared["MixedInstruct", 0][0]]


def test_sizes_with_seeds_and_probes(output, capsys, monkeypatch):
    monkeypatch.setitem(SIZES, "pico", Architecture(32, 2, 1, 1, (1, 1, 1), resnet_width=8))
    study(capsys, "sizes", "--output", output, *TINY, "--sizes=pico", "--seeds=0,1", "--probes")
    arms = entries(output, "sizes")
    first, second = (weights_of(arms["pico, MultiInstruct", seed][0] / "model") for seed in (0, 1))
    assert len(arms) == 4
    assert largest_difference(first, second) > 0.1
    assert all((folders[-1] / "probes.json").exists() for folders in arms.values())
    assert "Aggregate std" in (output / "sizes/report_tables/model-sizes-summary.csv").read_text()


@pytest.mark.parametrize(
    ("change", "to_do"),
    [
        ("lr=1e-4", {"train", "evaluate"}),
        ("--pretrain-steps=0", {"train", "evaluate"}),
        ("--scenes=24", {"train", "evaluate"}),
        ("--eval-rows=2", {"evaluate"}),
    ],
)
def test_other_settings_or_data_reuse_nothing_that_they_affect(output, capsys, launched, change, to_do):
    jobs = listed_jobs(capsys, "strategies", "--output", output, *TINY, change)
    assert len(jobs) == 12
    assert all((state == "to do") == (command in to_do) for _, command, state in jobs.values())
    assert not launched


def test_a_key_affects_only_the_runs_that_use_it(output, capsys):
    jobs = listed_jobs(capsys, "strategies", "--output", output, *TINY, "text_steps=5", "weights.text=2")
    assert {label for label, _, state in jobs.values() if state == "to do"} == {
        "NaturalInstruct", "MixedInstruct", "SeqInstruct",
    }  # fmt: skip


@pytest.fixture
def own_data(squares, tmp_path):
    return shutil.copytree(squares, tmp_path / "data")


def test_a_users_model_and_data(tuned, own_data, tmp_path, capsys):
    arguments = ["strategies", f"model={tuned}", f"data={own_data}", "steps=1", "batch_size=2", "--no-probes"]
    arguments += ["--seeds=3", "--eval-rows=1", "--output", tmp_path / "out"]
    _, error = study(capsys, *arguments)
    assert "SeqInstruct is left out: the data has no text_train" in error
    assert list(entries(tmp_path / "out", "strategies")) == [("Untuned", 3), ("TaskName", 3), ("MultiInstruct", 3)]

    def to_do():
        return [command for _, command, state in listed_jobs(capsys, *arguments).values() if state == "to do"]

    assert to_do() == []
    write_jsonl(own_data / "test.jsonl", read_jsonl(own_data / "test.jsonl")[1:])
    assert to_do() == ["evaluate"] * 3
    wording = own_data / "instructions.yaml"
    wording.write_text(wording.read_text().replace("Repeat", "Echo"))
    assert to_do().count("train") == 2


def test_the_text_score_is_on_the_papers_tasks_where_there_are_any(tuned, own_data, tmp_path, capsys):
    row = {"definition": "Copy.", "input": "a", "target": "a"}
    write_jsonl(own_data / "text_test.jsonl", [row | {"task": name} for name in ("task050_theirs", "task051_other")])
    study(capsys, "sizes", f"--sizes={tuned}", f"data={own_data}", "steps=1", "--eval-rows=1", f"output={tmp_path}")
    for folders in entries(tmp_path, "sizes").values():
        assert list(json.loads((folders[-1] / "scores.json").read_text())["tasks"]) == [
            "colour", "echo", "find", "task050_theirs",
        ]  # fmt: skip


def test_data_without_pretraining_tasks_starts_from_random_weights(squares, tmp_path, capsys):
    arguments = ["model=scratch:nano", "--sizes=nano", "image_size=32", "bpe_size=300", "steps=1", "batch_size=2"]
    _, error = study(capsys, "sizes", f"data={squares}", *arguments, "--eval-rows=1", "--output", tmp_path)
    start = read_model(str(entries(tmp_path, "sizes")["nano, untuned", 0][0]))
    assert "The untuned model has random weights" in error
    assert start.weights[EMBEDDING].equal(scratch_bundle(start.settings, start.vocabulary, 0).weights[EMBEDDING])


def test_a_dry_run_of_released_models_downloads_and_writes_nothing(squares, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("a download"))
    jobs = listed_jobs(capsys, "sizes", f"data={squares}", "--seeds=0,1", "--output", tmp_path / "out")
    assert sorted(command for _, command, _ in jobs.values()) == ["evaluate"] * 12 + ["train"] * 8
    assert not (tmp_path / "out").exists()


def test_several_ranks_are_started_for_each_job_and_a_failure_ends_the_study(squares, tmp_path, capsys, monkeypatch):
    started = []
    monkeypatch.setattr(commands, "run_ranks", lambda *arguments: started.append(arguments) or 3)
    status, _, _ = run_cli(capsys, "study", "instructions", f"data={squares}", "--gpus=2", "--output", tmp_path)
    ((ranks, arguments),) = started
    assert (status, ranks, arguments[0], arguments[-1]) == (3, 2, "train", "--gpus=2")
    assert not (tmp_path / "instructions").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["strategies", "mixture=text"], "sets mixture for each run itself"),
        (["instructions", "templates_per_task=2"], "sets templates_per_task"),
        (["strategies", "stpes=3"], "did you mean 'steps'"),
        (["strategies", "tasks=colur"], "did you mean 'colour'"),
        (["strategies", "--seeds=1,x"], "whole numbers"),
        (["strategies", "--seeds=1", "seed=2"], "not both"),
        (["strategies", "--scenes=30"], "cannot go with data="),
        (["strategies", "--sizes=tiny"], "for the study `sizes`"),
        (["strategies", "data={data}/train.jsonl"], "a train and a test split"),
        (["clusters"], "nothing to train"),
        (["sizes", "model=some/one"], "list the models in --sizes"),
    ],
)
def test_bad_input_gets_one_line(squares, tmp_path, capsys, arguments, message):
    name, *rest = (argument.format(data=squares) for argument in arguments)
    status, _, error = run_cli(capsys, "study", name, f"data={squares}", *rest, "--output", tmp_path, "--dry-run")
    assert (status, len(error.splitlines())) == (1, 1)
    assert message in error
