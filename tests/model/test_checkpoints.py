"""Loading OFA's two layouts and ours, and exporting."""

import argparse
import json
import os
import shutil

import pytest
import torch

import mi_fast
from mi_fast.models.ofa.checkpoints.layouts import hugging_face_name
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.runtime.errors import UserError
from tests.golden.weights import weight
from tests.mock_hub import mock_hub
from tests.support import OFA_TINY, golden_weights, largest_difference, run_cli


def upstream_tensors(layout):
    """Every tensor of a released checkpoint, derived buffers included, under that layout's names."""
    rename = hugging_face_name if layout == "huggingface" else str
    known = {rename(name): tensor for name, tensor in golden_weights().items()}
    known |= dict.fromkeys(
        ("decoder.embed_tokens.weight", "decoder.output_projection.weight"), known["encoder.embed_tokens.weight"]
    )
    assert known.keys() <= OFA_TINY[layout].keys()
    return {name: known.get(name, torch.zeros(1)) for name in OFA_TINY[layout]}


@pytest.fixture(scope="module")
def hugging_face(bart_sized_tokenizer, tmp_path_factory):
    folder = shutil.copytree(bart_sized_tokenizer, tmp_path_factory.mktemp("hf") / "ofa-tiny")
    (folder / "config.json").write_text(json.dumps(OFA_TINY["huggingface_config"]))
    torch.save(upstream_tensors("huggingface"), folder / "pytorch_model.bin")
    return folder


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with mock_hub(monkeypatch, tmp_path / "cache") as server:
        yield server


def test_a_hugging_face_folder_its_file_and_its_hub_name(hugging_face, hub):
    hub.push("OFA-Sys/ofa-tiny", hugging_face)
    for name in (hugging_face, hugging_face / "pytorch_model.bin", "OFA-Sys/ofa-tiny"):
        bundle = read_model(str(name))
        assert largest_difference(bundle.weights, golden_weights()) == 0
        assert (bundle.settings.image_size, bundle.settings.bin_span, bundle.vocabulary.size) == (256, 512, 59457)
    with pytest.raises(UserError, match=r"OFA-Sys/other: no such folder, .* the hub has no such model"):
        read_model("OFA-Sys/other")


@pytest.mark.parametrize("key", ["args", "cfg"])
def test_a_fairseq_file_brings_its_image_size(key, bart_sized_tokenizer, tmp_path):
    settings = argparse.Namespace(patch_image_size=480, max_image_size=512, attn_scale_factor=2)
    halves = {name: tensor.half() for name, tensor in upstream_tensors("fairseq").items()}
    torch.save(
        {"model": halves, key: settings if key == "args" else {"task": settings, "model": None}}, tmp_path / "m.pt"
    )
    bundle = read_model(str(tmp_path / "m.pt"), str(bart_sized_tokenizer))
    name = "decoder.layers.1.encoder_attn.k_proj.weight"
    assert torch.equal(bundle.weights[name], torch.from_numpy(weight(name, (256, 256))).half().float())
    assert bundle.settings.image_size == 480
    with pytest.raises(UserError, match="image_size=640 overflows the 1000 bins"):
        bundle.overridden(image_size=640)
    assert bundle.overridden(image_size=640, bin_span=640).bin_grid.last_bin == 999


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"decoder.layers.3.cross_attn.c_attn": None}, "missing tensor decoder.layers.3.cross_attn.c_attn"),
        ({"encoder.extra": torch.zeros(1)}, "unexpected tensor encoder.extra"),
        ({"encoder.pos_ln.bias": torch.zeros(3)}, r"tensor encoder.pos_ln.bias has shape \[3\]"),
        ({"decoder.output_projection.weight": torch.zeros(1)}, "tensor decoder.output_projection.weight differs"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(change, message, hugging_face, tmp_path):
    folder = shutil.copytree(hugging_face, tmp_path / "m", ignore=shutil.ignore_patterns("*.bin"))
    tensors = {
        name: tensor for name, tensor in (upstream_tensors("huggingface") | change).items() if tensor is not None
    }
    torch.save(tensors, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match=f"pytorch_model.bin: {message}"):
        read_model(str(folder))


def test_other_maths_is_refused(hugging_face, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(OFA_TINY["huggingface_config"] | {"scale_embedding": True}))
    with pytest.raises(UserError, match=r"config\.json: scale_embedding is True"):
        read_model(str(tmp_path))


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_runs_from_a_checkpoint(zipped, bart_sized_tokenizer, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": {}, "extra": MakesFolder()}, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match=r"refused: loading it would run posix\.mkdir"):
        read_model(str(tmp_path / "m.pt"), str(bart_sized_tokenizer))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"PK\x03\x04cut"])
def test_a_file_that_is_no_checkpoint(content, bart_sized_tokenizer, tmp_path):
    (tmp_path / "m.pt").write_bytes(content)
    with pytest.raises(UserError, match=r"m\.pt: not a checkpoint"):
        read_model(str(tmp_path / "m.pt"), str(bart_sized_tokenizer))


@pytest.mark.parametrize("layout", ["huggingface", "mi_fast"])
def test_load_export_load_gives_identical_outputs(layout, hugging_face, tmp_path, capsys):
    arguments = "export", "--model", hugging_face, "--output", tmp_path / "out", "--layout", layout, "--image-size", 64
    assert run_cli(capsys, *arguments)[0] == 0
    rows = [{"instruction": "Is it? <OPTION>", "options": ["yes", "no"]}]
    assert mi_fast.load(tmp_path / "out").predict(rows) == mi_fast.load(hugging_face, image_size=64).predict(rows)
    assert "already exists" in run_cli(capsys, *arguments)[2]
    if layout == "huggingface":
        written = torch.load(tmp_path / "out/pytorch_model.bin")
        assert {name: list(tensor.shape) for name, tensor in written.items()} == OFA_TINY["huggingface"]
        config = json.loads((tmp_path / "out/config.json").read_text())
        assert all(
            config[key] == OFA_TINY["huggingface_config"][key]
            for key in config.keys() & OFA_TINY["huggingface_config"].keys()
        )
        assert written["encoder.image_rp_bucket"][1 + 42 * 2 + 3, 1 + 42 * 5 + 1] == (-3 + 41) * 83 + 2 + 41


def test_a_newer_format_is_refused(tuned, tmp_path):
    settings = shutil.copytree(tuned, tmp_path / "m") / "settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        read_model(str(tmp_path / "m"))
