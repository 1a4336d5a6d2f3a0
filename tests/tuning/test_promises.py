"""What a run of OFA promises, a run of a transformers model does too."""

import json
import shutil
import subprocess

import pytest
import torch
import yaml
from PIL import Image

from mi_fast.models.transformers.training import network
from mi_fast.models.transformers.training.dealing import own_share
from mi_fast.models.transformers.training.export import write_export
from mi_fast.runtime.errors import UserError
from mi_fast.training.config import read_config
from mi_fast.training.run import train
from tests.processes import deepspeed_command, environment
from tests.support import largest_difference, quick_train, read_jsonl, run_cli, weights_of, write_jsonl, write_squares
from tests.tiny_vlms import write_tiny_vlm
from tests.tuning.plain import KEYS, load, losses_of, parameters_of, tune


@pytest.fixture
def tower_runs(monkeypatch):
    runs = []
    run_tower = network.picture_features
    monkeypatch.setattr(network, "picture_features", lambda *given: runs.append(1) or run_tower(*given))
    return runs


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """With options, boxes and two instructions a task."""
    folder = tmp_path_factory.mktemp("squares")
    write_jsonl(folder / "train.jsonl", write_squares(folder, count=4))
    write_jsonl(folder / "test.jsonl", write_squares(folder, count=1, seed=1))
    return folder


@pytest.mark.parametrize("keys", [{}, {"lora_rank": 4, "dropout": 0.1, "precision": "bf16"}])
def test_a_resumed_run_ends_with_the_same_weights(keys, tiny_model, squares, tmp_path, capsys):
    keys = keys | {"steps": 4, "batch_size": 5, "save_every": 2}
    unbroken = tune(tiny_model("qwen2_5_vl"), squares, tmp_path / "unbroken", **keys)
    shutil.copytree(unbroken.parent, tmp_path / "resumed", ignore=shutil.ignore_patterns("model", "step-*4"))
    resumed = tune(tiny_model("qwen2_5_vl"), squares, tmp_path / "resumed", **keys)
    assert "Resuming from step 2 of 4" in capsys.readouterr().err
    assert largest_difference(weights_of(resumed), weights_of(unbroken)) == 0


def test_a_full_run_resumes_when_its_first_model_has_gone(tiny_model, rows, tmp_path):
    first = shutil.copytree(tiny_model("llava"), tmp_path / "first")
    model = tune(first, rows, tmp_path / "run", save_every=1)
    expected = weights_of(model)
    for folder in (first, model, model.parent / "checkpoints/step-00000002"):
        shutil.rmtree(folder)
    assert largest_difference(weights_of(tune(first, rows, tmp_path / "run", save_every=1)), expected) == 0


def test_the_tower_runs_once_a_photo_unless_the_cache_is_full(tiny_model, rows, tmp_path, tower_runs, capsys):
    photos, trial_pictures, steps = 3, 1, 3
    tune(tiny_model("llava"), rows, tmp_path / "kept", steps=steps)
    assert len(tower_runs) == trial_pictures + photos
    tower_runs.clear()
    tune(tiny_model("llava"), rows, tmp_path / "full", steps=steps, feature_cache_gb=4e-6)
    assert "The features of 1 photos are kept" in capsys.readouterr().err
    assert len(tower_runs) == trial_pictures + 1 + (photos - 1) * steps


def test_a_step_that_runs_out_of_memory_is_cut_smaller(tiny_model, rows, tmp_path, monkeypatch):
    expected = losses_of(tune(tiny_model("llava"), rows, tmp_path / "roomy"))
    forward = network.Network.forward

    def with_little_memory(self, batch, smoothing):
        if batch.predicts.numel() > 80:
            raise torch.OutOfMemoryError("out of memory")
        return forward(self, batch, smoothing)

    monkeypatch.setattr(network.Network, "forward", with_little_memory)
    assert losses_of(tune(tiny_model("llava"), rows, tmp_path / "tight")) == pytest.approx(expected, abs=1e-3)


def test_an_adapter_run_is_validated_pruned_evaluated_and_exported(tiny_model, squares, tmp_path, capsys):
    run = tmp_path / "run"
    keys = {"lora_rank": 2, "box_convention": "fractions", "image_size": 32, "steps": 3, "save_every": 1}
    model = tune(tiny_model("idefics3"), squares, run, valid_data=squares / "test.jsonl", keep_checkpoints=1, **keys)
    (checkpoint,) = (run / "checkpoints").iterdir()
    adapters = checkpoint / "adapter_model.safetensors"
    assert adapters.stat().st_size < (model / "model.safetensors").stat().st_size / 10
    assert not (checkpoint / "model.safetensors").exists()

    # Both are asked as they were trained, without being told again.
    validated = read_jsonl(run / "valid/step-00000003/predictions.jsonl")
    for name in (run, f"{run}:best"):
        flags = ["--data", squares / "test.jsonl", "--output", tmp_path / "scores", "--overwrite", "--decode=free"]
        assert run_cli(capsys, "evaluate", "--model", name, "--precision=fp32", *flags)[0] == 0
        evaluated = read_jsonl(tmp_path / "scores/predictions.jsonl")
        assert [(line["prompt"], line["prediction"]) for line in evaluated] == [
            (line["prompt"], line["prediction"]) for line in validated
        ]

    assert run_cli(capsys, "export", "--model", checkpoint, "--output", tmp_path / "exported")[0] == 0
    assert largest_difference(parameters_of(load(tmp_path / "exported")), parameters_of(load(model))) == 0
    other = read_config(str(run / "config.yaml"), {"seed": 1, "valid_rows_per_task": 0})
    train(other, overwrite=True)  # It refuses if it takes any file of the earlier run for somebody else's.


def test_adapters_refuse_a_base_that_has_been_replaced(tiny_model, rows, tmp_path):
    base = shutil.copytree(tiny_model("llava"), tmp_path / "base")
    tune(base, rows, tmp_path / "run", lora_rank=2, steps=1)
    write_tiny_vlm("llava", base, seed=1)
    with pytest.raises(UserError, match="trained on other weights"):
        write_export(str(tmp_path / "run/checkpoints/step-00000001"), None, tmp_path / "exported")


def test_ofas_defaults_do_not_reach_a_chat_model(tiny_model, rows, tmp_path):
    keys = {"model": str(tiny_model("llava")), "data": rows, "output": tmp_path, "lora_rank": 2, "steps": 1}
    train(read_config("multiinstruct", keys))
    used = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert (used["lr"], used["dropout"], used["label_smoothing"], used["freeze_vision"]) == (2e-4, 0, 0, True)


@pytest.mark.parametrize(
    ("family", "keys", "message"),
    [
        ("llava", {"freeze_resnet": True}, "freeze_resnet does not apply to .* a transformers model"),
        ("llava", {"missing_image": "black"}, "missing_image does not apply"),
        ("llava", {"dropout": 0.1}, "dropout applies only to the adapters"),
        ("llava", {"box_convention": "inches"}, "inches"),
        ("t5gemma2", {}, "only decoder-only models"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(family, keys, message, tiny_model, rows, tmp_path):
    with pytest.raises(UserError, match=message):
        tune(tiny_model(family), rows, tmp_path / "run", **keys)


def test_ofa_refuses_the_keys_of_chat_models(rows, tmp_path):
    with pytest.raises(UserError, match="freeze_vision does not apply to scratch:nano"):
        quick_train(rows, tmp_path / "run", freeze_vision=True)


def test_a_row_longer_than_the_models_context_is_named(tiny_model, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"task": "say", "instruction": "one " * 2000, "target": "no"}])
    with pytest.raises(UserError, match=r"rows.jsonl:1: .* the model has 1,024"):
        tune(tiny_model("llava"), rows, tmp_path / "run")


def test_a_picture_that_cannot_be_used_costs_only_its_row(tiny_model, rows, tmp_path, capsys):
    Image.new("RGB", (3000, 2)).save(tmp_path / "narrow.png")
    (tmp_path / "cut.png").write_bytes((rows.parent / "red.png").read_bytes()[:-200])
    good = {"task": "look", "instruction": "What is it?", "target": "a", "image": str(rows.parent / "red.png")}
    records = [good] * 118 + [good | {"image": name} for name in ("narrow.png", "cut.png")]
    tune(
        tiny_model("qwen2_5_vl"),
        write_jsonl(tmp_path / "rows.jsonl", records),
        tmp_path / "run",
        steps=1,
        batch_size=120,
    )
    said = " ".join(capsys.readouterr().err.split())
    assert "narrow.png: the model's processor refuses it" in said
    assert "1 rows skipped" in said
    assert "Read 1 damaged picture" in said


def test_ranks_get_even_shares_and_a_photo_mostly_the_same_rank():
    generator = torch.Generator().manual_seed(0)
    ranks_of_photo = {}
    for _ in range(50):
        photos = torch.randint(200, (64,), generator=generator).tolist()
        shares = [own_share(photos, rank, ranks=4) for rank in range(4)]
        assert sorted(number for share in shares for number in share) == list(range(64))
        assert {len(share) for share in shares} == {16}
        for rank, share in enumerate(shares):
            for number in share:
                ranks_of_photo.setdefault(photos[number], []).append(rank)
    at_home = sum(max(map(ranks.count, ranks)) for ranks in ranks_of_photo.values())
    assert at_home > 0.8 * 50 * 64


def test_two_ranks_learn_what_one_does(tiny_model, rows, tmp_path):
    # Batches of three leave one rank with fewer passes, and sometimes without a photo.
    shared = KEYS | {"model": str(tiny_model("idefics3")), "data": str(rows), "batch_size": 3, "steps": 3}
    shared |= dict.fromkeys(["image_size", "bins", "bpe_size"])  # The jobs are for OFA unless these are taken back.
    cases = [("zero2", {"lora_rank": 2}), ("zero3", {"lora_rank": 2}), ("zero3", {"freeze_vision": False})]
    jobs = [
        shared | keys | {"ds_config": stage, "output": str(tmp_path / f"two-{number}")}
        for number, (stage, keys) in enumerate(cases)
    ]
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    command = deepspeed_command(2, "--module", "tests.training.rank_jobs", tmp_path / "jobs.json")
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    for number, (_, keys) in enumerate(cases):
        alone = tune(tiny_model("idefics3"), rows, tmp_path / f"one-{number}", batch_size=3, steps=3, **keys)
        assert largest_difference(weights_of(tmp_path / f"two-{number}/model"), weights_of(alone)) < 1e-4


def test_a_study_tunes_and_evaluates_it(tiny_model, squares, tmp_path, capsys):
    model = tiny_model("idefics3")
    keys = [f"data={squares}", f"model={model}", "steps=1", "batch_size=2", "lora_rank=2", "box_convention=pixels"]
    keys += ["processor.do_image_splitting=false", "--sizes", model, "--output", tmp_path]
    assert run_cli(capsys, "study", "sizes", *keys)[0] == 0
    untuned, tuned = (
        read_jsonl(next(tmp_path.glob(f"runs/{name}-*/evaluate-*/predictions.jsonl")))
        for name in ("untuned", "multimodal")
    )
    assert [line["prompt"] for line in untuned] == [line["prompt"] for line in tuned]
    assert any("pixels" in line["prompt"] for line in untuned)
    assert (tmp_path / "sizes/report.html").exists()
