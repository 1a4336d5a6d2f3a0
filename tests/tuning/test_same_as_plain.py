"""Packing, shared photos and kept features change nothing of what a transformers model learns."""

import json
import shutil

import pytest
import torch
from peft import PeftModel

from tests.support import largest_difference, read_jsonl, write_jsonl
from tests.tuning.plain import load, losses_of, parameters_of, plain_losses, tune

PACKED = "Rows are packed"
UNPACKED = "Rows cannot be packed"


def with_window(folder, copy, window):
    shutil.copytree(folder, copy)
    config = json.loads((copy / "config.json").read_text())
    config["text_config"]["sliding_window"] = window
    (copy / "config.json").write_text(json.dumps(config))
    return copy


def assert_learns_as_plain(folder, rows, output, freeze_vision=True, **keys):
    tuned = tune(folder, rows, output, freeze_vision=freeze_vision, **keys)
    plain = load(folder).requires_grad_(not freeze_vision)
    plain.get_decoder().requires_grad_(True)
    plain.get_output_embeddings().requires_grad_(True)
    assert losses_of(tuned) == pytest.approx(plain_losses(plain, folder, rows), abs=1e-3)
    assert largest_difference(parameters_of(load(tuned)), parameters_of(plain)) < 1e-4


@pytest.mark.parametrize(
    ("family", "freeze_vision", "way"),
    [
        ("llava", True, PACKED),
        ("idefics3", True, PACKED),
        ("idefics3", False, PACKED),
        ("qwen2_5_vl", True, PACKED),
        ("qwen2_5_vl", False, PACKED),
        ("gemma3", True, UNPACKED),
    ],
)
def test_whole_weights(family, freeze_vision, way, tiny_model, rows, tmp_path, capsys):
    assert_learns_as_plain(tiny_model(family), rows, tmp_path / "run", freeze_vision)
    assert way in capsys.readouterr().err


def test_pictures_that_see_both_ways_are_packed_and_rows_past_the_window_are_not(tiny_model, rows, tmp_path, capsys):
    model = with_window(tiny_model("gemma3"), tmp_path / "model", window=48)
    records = [record | {"image": str(rows.parent / record["image"])} for record in read_jsonl(rows)[:6]]
    records += [records[0] | {"instruction": "one two three " * count} for count in (20, 30)]
    assert_learns_as_plain(model, write_jsonl(tmp_path / "rows.jsonl", records), tmp_path / "run")
    assert PACKED in capsys.readouterr().err


def test_a_model_that_reads_its_prompt_both_ways_never_sees_the_answer(tiny_model, rows, tmp_path, capsys):
    records = [record | {"image": str(rows.parent / record["image"])} for record in read_jsonl(rows)[:4]]
    assert_learns_as_plain(tiny_model("paligemma"), write_jsonl(tmp_path / "rows.jsonl", records), tmp_path / "run")
    assert UNPACKED in capsys.readouterr().err


@pytest.mark.parametrize(
    "keys",
    [{"micro_batch": 3, "activation_checkpointing": True}, {"ds_config": "zero3"}, {"feature_cache_gb": 1e-6}],
)
def test_however_the_work_is_arranged(keys, tiny_model, rows, tmp_path):
    assert_learns_as_plain(tiny_model("llava"), rows, tmp_path / "run", **keys)


@pytest.mark.parametrize("freeze_vision", [True, False])
def test_adapters_are_pefts(freeze_vision, tiny_model, rows, tmp_path):
    folder = tiny_model("idefics3")
    keys = {"lora_rank": 4, "freeze_vision": freeze_vision}
    untrained = tune(folder, rows, tmp_path / "start", steps=1, lr=0, **keys)
    tuned = tune(folder, rows, tmp_path / "run", **keys)

    plain = PeftModel.from_pretrained(load(folder), untrained.parent / "checkpoints/step-00000001", is_trainable=True)
    assert any("vision" in name and "lora" in name for name in parameters_of(plain)) != freeze_vision
    assert losses_of(tuned) == pytest.approx(plain_losses(plain, folder, rows), abs=1e-3)
    expected = parameters_of(plain.merge_and_unload())
    assert largest_difference(parameters_of(load(tuned)), expected) < 1e-4
    assert largest_difference(parameters_of(load(folder)), expected) > 1e-3


def test_bf16_stays_near_fp32_and_exports_the_frozen_weights_unrounded(tiny_model, rows, tmp_path):
    folder = tiny_model("llava")
    exact, rounded = (tune(folder, rows, tmp_path / name, lora_rank=4, precision=name) for name in ("fp32", "bf16"))
    assert losses_of(rounded) == pytest.approx(losses_of(exact), rel=0.02)
    assert torch.equal(load(rounded).get_input_embeddings().weight, load(folder).get_input_embeddings().weight)
