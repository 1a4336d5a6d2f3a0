"""Two CPU ranks under the real launcher, against one."""

import json
import shutil
import subprocess

import pytest

from tests.processes import deepspeed_command, environment
from tests.support import largest_difference, quick_train, read_jsonl, weights_of, write_jsonl, write_squares

KEYS = {
    "dropout": 0,
    "log_every": 1,
    "eps": 1e-3,
    "clip_norm": 0.2,
    "epochs": 1,
    "save_every": 2,
    "keep_checkpoints": 9,
}
STAGES = ["zero0", "zero1", "zero2", "zero2_offload", "zero3"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    rows = write_squares(root / "data", 5)
    with_images, texts = [row for row in rows if "image" in row], [row for row in rows if "image" not in row]
    texts[0]["target"] = "a long answer " * 30  # Its rank takes the other form of cross-attention.
    # 13 rows in batches of 4 leave one rank without a row in the last step.
    write_jsonl(root / "data/ragged.jsonl", with_images[:8] + texts)
    # Ranks are dealt rows by cost, so one gets the picture and the other only text, without patches.
    write_jsonl(root / "data/lopsided.jsonl", [with_images[0], texts[0]])
    (root / "data/img/broken.png").write_bytes((root / "data/img/0-0.png").read_bytes()[:60])
    write_jsonl(root / "data/broken.jsonl", [with_images[0] | {"image": "img/broken.png"}, *rows * 7])
    cases = {
        "ragged": KEYS,
        "lopsided": KEYS | {"batch_size": 2, "epochs": 2, "missing_image": "omit"},
        "broken": KEYS | {"batch_size": 53, "valid_data": str(root / "data/ragged.jsonl")},
    }
    cases["broken_dali"] = cases["broken"] | {"decoder": "dali"}
    jobs = []
    for name, keys in cases.items():
        keys["data"] = str(root / f"data/{name.removesuffix('_dali')}.jsonl")
        quick_train(output=root / name, **keys)
        for stage in {"broken": ["zero2"], "broken_dali": ["zero3"]}.get(name, STAGES):
            own = {"output": str(root / f"{name}-{stage}"), "ds_config": stage}
            jobs.append(keys | own | {"micro_batch": 16 if "broken" in name else 1})
    for stage in ("zero2", "zero3"):
        keep_only_step_2(root / "ragged", root / f"grown-{stage}")
        jobs.append(cases["ragged"] | {"output": str(root / f"grown-{stage}"), "ds_config": stage})
    # Nothing is learnt, so the second validation is no better than the first.
    impatient = {"lr": 0, "eval_every": 1, "patience": 1, "valid_data": cases["lopsided"]["data"]}
    jobs.append(cases["ragged"] | impatient | {"output": str(root / "impatient")})
    (root / "jobs.json").write_text(json.dumps(jobs))
    command = deepspeed_command(2, "--module", "tests.training.rank_jobs", root / "jobs.json")
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return root, cases, done.stderr


def keep_only_step_2(run, copy):
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns("model", "step-00000004"))


def losses(run):
    return [line["loss"] for line in read_jsonl(run / "metrics.jsonl")]


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("case", ["ragged", "lopsided"])
def test_two_ranks_give_the_loss_and_weights_of_one(case, stage, runs):
    one, two = runs[0] / case, runs[0] / f"{case}-{stage}"
    assert losses(two) == pytest.approx(losses(one), rel=1e-5)
    assert largest_difference(weights_of(one / "model"), weights_of(two / "model")) < 2e-6


def test_zero3_really_partitions(runs):
    held = json.loads((runs[0] / "held.json").read_text())["ragged-zero3"]
    assert held["own"] < 0.51 * held["all"]
    assert held["resident"] == held["small"] < 0.2 * held["all"]


@pytest.mark.parametrize("stage", ["zero2", "zero3"])
def test_a_run_resumes_on_more_and_on_fewer_ranks(stage, runs, tmp_path):
    root, cases, log = runs
    keep_only_step_2(root / f"ragged-{stage}", tmp_path / "shrunk")
    quick_train(output=tmp_path / "shrunk", **cases["ragged"])
    assert log.count("Resuming from step 2") == 2
    for resumed in (root / f"grown-{stage}", tmp_path / "shrunk"):
        assert largest_difference(weights_of(resumed / "model"), weights_of(root / "ragged/model")) < 2e-6


@pytest.mark.parametrize(("case", "stage"), [("broken", "zero2"), ("broken_dali", "zero3")])
def test_an_unreadable_image_is_skipped_with_ranks_in_step(case, stage, runs):
    root, _, log = runs
    assert losses(root / f"{case}-{stage}") == pytest.approx(losses(root / case), rel=1e-5)
    assert read_jsonl(root / f"{case}-{stage}/metrics.jsonl")[-1]["skipped_rows"] == 1
    assert log.count("Skipped ") == log.count("broken.jsonl:1: image") == 2


def test_validation_on_two_ranks_counts_each_row_once(runs):
    one, two = (
        read_jsonl(runs[0] / f"{name}/valid/step-00000002/predictions.jsonl") for name in ("broken", "broken-zero2")
    )
    assert len(one) == 13 * 2
    assert [(line["id"], line["instruction"]) for line in one] == [(line["id"], line["instruction"]) for line in two]


def test_all_ranks_stop_early_together(runs):
    root, _, log = runs
    assert log.count("Stopping early at step 2 of 4") == 1
    assert json.loads((root / "impatient/model/training.json").read_text()) == {"step": 2, "stopped_early": True}
