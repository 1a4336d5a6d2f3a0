"""What is read from the settings that OFA's own trainer and its port store."""

import argparse
import json

import numpy as np
import pytest
import torch
from PIL import Image

import mi_fast
from mi_fast.models.ofa.checkpoints import upstream
from mi_fast.models.ofa.checkpoints.layouts import EMBEDDING, to_hugging_face
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.checkpoints.upstream_settings import fairseq_settings, port_settings, variant_for_the_port
from mi_fast.models.ofa.network.architecture import SIZES, Variant
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json
from mi_fast.training.config import read_config
from tests.mock_hub import as_a_new_process, mock_hub
from tests.model.test_variants import bundle_of, saved
from tests.safety.helpers import succeeds
from tests.support import OFA_TINY, quick_train, run_cli

TINY = SIZES["tiny"]
PAPER_RECIPES = "multiinstruct", "mixedinstruct", "seqinstruct", "naturalinstruct", "taskname"


@pytest.fixture
def fairseq_file(bart_sized_tokenizer, tmp_path):
    """Writes a checkpoint whose every weight is 0.5, in a few bytes, and returns the arguments of `read_model`."""

    def filled(value):
        return {name: torch.tensor(value).expand(shape) for name, shape in OFA_TINY["fairseq"].items()}

    def write(extra_state=None, averaged=None, **arguments):
        extra_state = (extra_state or {}) | ({"ema": filled(averaged)} if averaged else {})
        config = {"model": argparse.Namespace(disable_entangle=True), "task": arguments}
        torch.save({"model": filled(0.5), "args": None, "cfg": config, "extra_state": extra_state}, tmp_path / "m.pt")
        return str(tmp_path / "m.pt"), str(bart_sized_tokenizer)

    return write


def test_each_size_on_the_hub_has_its_own_resolution_and_no_black_picture():
    found = [port_settings(SIZES[size], {}) for size in ("tiny", "medium", "base", "large", "huge")]
    assert [settings.image_size for settings in found] == [256, 256, 384, 480, 480]
    assert [settings.variant.interpolated_from for settings in found] == [None] * 4 + [256]
    assert {settings.missing_image for settings in found} == {"omit"}
    assert port_settings(SIZES["huge"], {"interpolate_position": False}).variant == Variant()


@pytest.mark.parametrize(
    ("arguments", "variant"),
    [
        ({}, Variant()),
        ({"disable_entangle": True, "prompt_type": None, "orig_patch_image_size": 256, "bpe": "gpt2"}, Variant()),
        ({"imagenet_default_mean_and_std": True}, Variant(imagenet_normalisation=True)),
        ({"interpolate_position": True, "orig_patch_image_size": 224}, Variant(interpolated_from=224)),
        ({"disable_entangle": False, "entangle_position_embedding": False}, Variant(entangled_decoder=True)),
        ({"disable_entangle": True, "entangle_position_embedding": True}, Variant(entangled_encoder=True)),
        ({"prompt_type": "prev_output"}, Variant(priming="prev_output")),
    ],
)
def test_fairseq_switches(arguments, variant):
    assert fairseq_settings(TINY, arguments).variant == variant


@pytest.mark.parametrize(
    "arguments",
    [
        {"bpe": "bert"},
        {"cross_self_attention": True},
        {"prompt_type": "other"},
        {"num_bins": 500},
        {"activation_fn": "relu"},
        {"no_scale_embedding": False},
        {"attn_scale_factor": 1},
    ],
)
def test_other_maths_is_refused_by_name(arguments):
    with pytest.raises(UserError, match=f"^{next(iter(arguments))} is "):
        fairseq_settings(TINY, arguments)


def test_the_ports_config_keeps_a_variant_or_refuses_it():
    variant = Variant(True, 224, True, True, "src")
    assert port_settings(TINY, variant_for_the_port(variant)).variant == variant
    with pytest.raises(UserError, match="use --layout mi_fast"):
        variant_for_the_port(Variant(entangled_decoder=True))


@pytest.mark.parametrize(("uses_ema", "weight"), [(True, 0.25), (False, 0.5)])
def test_averaged_weights_are_used_where_upstream_uses_them(uses_ema, weight, fairseq_file, capsys):
    assert read_model(*fairseq_file(averaged=0.25, uses_ema=uses_ema)).weights[EMBEDDING][0, 0] == weight
    assert "(EMA) weights" in capsys.readouterr().err


def test_sync_bn_brings_its_own_epsilon(fairseq_file):
    variance = read_model(*fairseq_file(sync_bn=True)).weights["encoder.embed_images.layer2.0.bn1.running_var"]
    assert variance[0].item() + 1e-5 == pytest.approx(0.5 + 1e-3, abs=1e-7)


def test_numpy_values_among_the_meters_are_passed_over(fairseq_file):
    meters = {"metrics": {"valid": [(10, "cider", "AverageMeter", {"val": np.float64(1.2), "all": np.arange(3)})]}}
    assert read_model(*fairseq_file(meters)).weights[EMBEDDING][0, 0] == 0.5


def test_a_640_px_checkpoint_answers_in_text_and_refuses_boxes(fairseq_file, tmp_path, capsys):
    name, tokenizer = fairseq_file(patch_image_size=640, max_image_size=512)
    model = mi_fast.load(name, tokenizer=tokenizer)
    assert "pictures of 640 px, no patches for a row without one" in capsys.readouterr().err
    assert model.predict([{"instruction": "is it?", "options": ["yes", "no"]}])[0]["prediction"] == "no"
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="image_size=640 overflows the 1000 bins"):
        model.predict([{"instruction": "where?", "image": str(tmp_path / "a.png"), "output": "box"}])


@pytest.mark.parametrize(("code_grid", "entries"), [(16, 1025), (32, 1793)])
def test_the_export_pads_the_codes_positions_as_the_port_does(code_grid, entries):
    positions = to_hugging_face({EMBEDDING: torch.zeros(1)}, code_grid)["decoder.image_position_idx"]
    assert (len(positions), positions[-769], positions[-768]) == (entries, 42 * (code_grid - 1) + code_grid, 1024)


@pytest.mark.parametrize("recipe", PAPER_RECIPES)
def test_the_papers_recipes_state_their_pictures_for_released_weights_alone(recipe, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(OFA_TINY["huggingface_config"]))
    for keys in ({}, {"model": str(tmp_path)}):
        config = read_config(recipe, keys)
        assert (config.image_size, config.missing_image) == (384, "black")
    assert read_config(recipe, {"image_size": "480"}).image_size == 480
    (tmp_path / "settings.json").write_text("{}")
    assert read_config(recipe, {"model": str(tmp_path)}).image_size is None


def test_a_run_that_left_its_size_to_the_checkpoint_resumes_without_the_recipes(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"settings": {"image_size": None, "missing_image": None}}))
    resumed = read_config("multiinstruct", {"output": str(tmp_path)})
    assert (resumed.image_size, resumed.missing_image) == (None, None)
    assert read_config("multiinstruct", {"output": str(tmp_path)}, overwrite=True).image_size == 384


def test_an_export_replaces_only_an_earlier_export_and_only_if_asked(tmp_path, capsys):
    model, output = saved(bundle_of(Variant()), tmp_path / "m"), tmp_path / "out"

    def export(source, output, *flags):
        return "export", "--layout", "mi_fast", "--model", source, "--output", output, *flags

    succeeds(capsys, *export(model, output))
    assert "add --overwrite" in run_cli(capsys, *export(model, output, "--image-size", 32))[2]
    succeeds(capsys, *export(model, output, "--image-size", 32, "--overwrite"))
    assert "is an input" in run_cli(capsys, *export(output, output, "--overwrite"))[2]
    assert "not an earlier export" in run_cli(capsys, *export(output, model, "--overwrite"))[2]
    (output / "notes.txt").write_text("mine")
    assert "notes.txt: is in the way" in run_cli(capsys, *export(model, output, "--overwrite"))[2]
    assert read_model(str(output)).settings.image_size == 32


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(tmp_path, monkeypatch):
    with mock_hub(monkeypatch, tmp_path / "cache") as hub:
        hub.push("lab/gpt", {"config.json": b'{"model_type": "gpt2"}', "model.safetensors": b"large"})
        with pytest.raises(UserError, match=r"lab/gpt: .*not the configuration of an OFA model"):
            read_model("lab/gpt")
        assert hub.downloads == ["config.json"]


def test_a_run_records_its_commit_and_notices_new_weights_under_the_old_name(squares, tmp_path, monkeypatch):
    keys = {"model": "lab/ours", "bins": None, "bpe_size": None, "steps": 1}
    with mock_hub(monkeypatch, tmp_path / "cache") as hub:
        commit = hub.push("lab/ours", saved(bundle_of(Variant()), tmp_path / "old"))
        quick_train(squares, tmp_path / "run", **keys)
        assert read_json(tmp_path / "run/run.json")["fingerprints"]["model"] == commit

        hub.push("lab/ours", saved(bundle_of(Variant(priming="src")), tmp_path / "new"))
        as_a_new_process()
        with pytest.raises(UserError, match=f"add revision={commit}"):
            quick_train(squares, tmp_path / "run", **keys)
        assert quick_train(squares, tmp_path / "run", **keys, revision=commit).exists()


def test_the_papers_black_picture_is_not_asked_of_another_family(monkeypatch):
    monkeypatch.setattr("mi_fast.training.config.family_of", lambda name, revision: "another")
    config = read_config("mixedinstruct", {"model": "lab/chat"})
    assert not {"missing_image", "image_size"} & config.model_fields_set
    assert read_config("mixedinstruct", {"model": "lab/chat", "missing_image": "black"}).missing_image == "black"


def test_an_edited_config_is_read_as_meant_or_refused_by_its_cause(tmp_path):
    def settings_with(**changes):
        (tmp_path / "config.json").write_text(json.dumps(OFA_TINY["huggingface_config"] | changes))
        return upstream.read_config(tmp_path)

    assert settings_with(d_model="256", encoder_layers=4.0) == settings_with()
    with pytest.raises(UserError, match=r"config\.json: interpolate_position is the text 'false'"):
        settings_with(interpolate_position="false")
    with pytest.raises(UserError, match=r"config\.json: architecture\.width: "):
        settings_with(d_model=None)
