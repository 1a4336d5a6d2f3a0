"""Reading a transformers model, and making its inputs."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import mi_fast
from mi_fast.models.transformers.reading import read_inputs, read_model
from mi_fast.models.transformers.settings import Settings
from tests.mock_hub import mock_hub
from tests.tiny_vlms import FAMILIES, SPECIAL
from tests.vlm.library import Library

ROW = {"instruction": "What colour is the square?", "options": ["red", "blue"]}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_text_set_into_a_frame_is_what_the_processor_makes(family, tiny, photos):
    inputs = read_inputs(tiny(family), Settings())
    library = Library(tiny(family))
    for photo in photos[:2] if inputs.needs_picture else [*photos[:2], None]:
        frame = inputs.frame(Image.open(photo) if photo else None)
        for text in ("x", " Is it red?\n\nOptions:\n- é\n- 猫 ", "\n\nOne"):
            torch.testing.assert_close(
                inputs.framed(frame, text).tensors(), library.inputs(photo, text), rtol=0, atol=0
            )


@pytest.mark.parametrize("family", FAMILIES)
def test_typed_control_tokens_stay_text(family, tiny, photos):
    inputs = read_inputs(tiny(family), Settings())
    frame = inputs.frame(Image.open(photos[0]))
    text = "a " + " b ".join(SPECIAL) + " {{ 1 + 1 }}"

    def control(ids):
        return [token for token in ids if token < len(SPECIAL)]

    ids = inputs.prompt(frame, text).ids
    assert control(ids) == control(inputs.prompt(frame, "a").ids)
    assert text in inputs.template.text_of(ids)
    answer = inputs.template.answer_ids(text)
    assert control(answer) == [inputs.template.end_id]
    assert inputs.template.text_of(answer) == text


def test_a_processor_that_must_see_each_text_is_called_for_each(tiny, loaded, photos, monkeypatch):
    rows = [ROW | {"image": photos[0]}]
    expected = loaded("llava").predict(rows)[0]["logprob"]
    monkeypatch.setattr("mi_fast.models.transformers.inputs.Inputs.framed", lambda *_: None)
    assert loaded("llava").predict(rows)[0]["logprob"] == pytest.approx(expected, abs=1e-4)  # It had passed the trial.
    model = mi_fast.load(tiny("llava"))
    assert not model.answerer.describe()["sharing"]
    assert model.predict(rows)[0]["logprob"] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(mi_fast.UserError, match=r"rows\[0\]: .* '<end>' for a control token"):
        model.predict([{"image": photos[0], "instruction": "Is <end> here?"}])


@pytest.mark.parametrize(
    ("family", "settings", "tokens"),
    [
        ("idefics3", {}, 20),
        ("idefics3", {"image_size": 32}, 4),
        ("idefics3", {"processor": {"do_image_splitting": False}}, 4),
        ("qwen2_5_vl", {}, 16),
        ("qwen2_5_vl", {"image_size": 16}, 4),
        ("llava", {"image_size": 32}, 16),
    ],
)
def test_the_processors_defaults_hold_unless_they_are_set(family, settings, tokens, tiny):
    inputs = read_inputs(tiny(family), Settings(**settings))
    assert inputs.frame(Image.new("RGB", (80, 80), "red")).head.count(inputs.picture_ids[0]) == tokens


def test_a_setting_wins_over_the_processors_own_default(tiny):
    crops = {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 8}
    frame = read_inputs(tiny("gemma3"), Settings(processor=crops)).frame(Image.new("RGB", (80, 40)))
    assert len(frame.picture["pixel_values"]) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_size": 64}, "fixed size"),
        ({"image_size": 0}, "image_size is 1 to"),
        ({"processor": {"do_resise": False}}, "no setting 'do_resise'; did you mean 'do_resize'"),
        ({"processor": {"image_mean": "grey"}}, "cannot read"),
        ({"bin_span": 512}, "--bin-span does not apply"),
        ({"box_convention": "inches"}, "not 'inches'"),
    ],
)
def test_wrong_settings_are_refused_by_name(settings, message, tiny):
    with pytest.raises(mi_fast.UserError, match=message):
        mi_fast.load(tiny("llava"), **settings)


def test_rows_that_it_cannot_take_are_refused_by_place(loaded):
    with pytest.raises(mi_fast.UserError, match=r"rows\[0\]: has no image"):
        loaded("paligemma").predict([ROW])
    for words in (2000, 2_000_000):
        with pytest.raises(mi_fast.UserError, match=r"rows\[1\]: the prompt has .* the model takes 1,024"):
            loaded("llava").predict([ROW, {"instruction": "Say <TEXT>", "text": "red " * words}])


def test_a_long_prompt_is_refused_before_any_row_is_answered(loaded):
    model = loaded("llava", batch_size=1)
    passes = []
    rows = [*[ROW] * 4, {"instruction": "Say <TEXT>", "text": "red " * 2000}]
    with model.answerer.model.register_forward_hook(lambda *_: passes.append(1)), pytest.raises(mi_fast.UserError):
        model.predict(rows)
    assert not passes


def test_missing_weights_are_not_made_up(tiny, tmp_path):
    folder = shutil.copytree(tiny("llava"), tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    save_file(dict(list(weights.items())[:-1]), folder / "model.safetensors", metadata={"format": "pt"})
    with pytest.raises(mi_fast.UserError, match="its weights lack"):
        mi_fast.load(folder)
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(mi_fast.UserError, match="cannot read its weights"):
        mi_fast.load(folder)


def test_no_kernels_come_from_the_hub(tiny, tmp_path):
    folder = shutil.copytree(tiny("llava"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    for part in (config, config["text_config"]):
        part["attn_implementation"] = "lab/attention"
    (folder / "config.json").write_text(json.dumps(config))
    model = read_model(folder, torch.float32)
    assert not model.use_kernels
    assert model.config.text_config._attn_implementation == "sdpa"


def test_the_config_decides_before_weights_are_fetched(tiny, tmp_path, monkeypatch):
    own_code = {"model_type": "homemade", "auto_map": {"AutoModel": "modeling.Model"}}
    with mock_hub(monkeypatch, tmp_path / "cache") as hub:
        for config, message in (({"model_type": "bert"}, "no image-text-to-text"), (own_code, "never runs")):
            name = f"lab/{config['model_type']}"
            hub.push(name, {"config.json": json.dumps(config).encode(), "model.safetensors": b"x", "modeling.py": b""})
            with pytest.raises(mi_fast.UserError, match=message):
                mi_fast.load(name)
        hub.push("lab/llava", tiny("llava"), branch="old")
        with pytest.raises(mi_fast.UserError, match="fixed size"):
            mi_fast.load("lab/llava", revision="old", image_size=64)
        assert not [file for file in map(str, hub.downloads) if "safetensors" in file or ".py" in file]
        assert mi_fast.load("lab/llava", revision="old").predict([ROW])[0]["prediction"] in ROW["options"]


def test_a_tuned_model_keeps_its_templates_and_settings(tiny, tmp_path):
    folder = shutil.copytree(tiny("idefics3"), tmp_path / "run" / "model")
    settings = Settings(instructions={"say": ["Please say <WORD>"]}, box_convention="fractions", image_size=32)
    settings.write(folder)
    model = mi_fast.load(tmp_path / "run", box_convention="pixels")
    assert model.answerer.settings == replace(settings, box_convention="pixels")
    (result,) = model.predict([{"task": "say", "word": "no"}], max_tokens=1, show_prompt=True)
    assert result["prompt"] == "<bos><start>user\nPlease say no<end>\n<start>assistant\n"


def test_without_the_extra_one_line_says_what_to_install(tiny, monkeypatch):
    monkeypatch.setattr("mi_fast.runtime.extras.has_extra", lambda extra: False)
    with pytest.raises(mi_fast.UserError, match=r"mi-fast\[transformers\]"):
        mi_fast.load(tiny("llava"))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.json", '{"model_type": "llava",\n}', "config.json:2: not valid JSON"),
        ("mi_fast.json", '{"format_version": 1,\n}', "mi_fast.json:2: not valid JSON"),
        ("mi_fast.json", "[]", "mi_fast.json: is not a JSON object"),
        ("mi_fast.json", '{"format_version": "1"}', "format version is '1', which is not an integer"),
    ],
)
def test_a_slip_in_an_edited_file_is_named(name, text, cause, tiny, tmp_path):
    folder = shutil.copytree(tiny("llava"), tmp_path / "model")
    (folder / name).write_text(text)
    with pytest.raises(mi_fast.UserError, match=cause):
        mi_fast.load(folder)
