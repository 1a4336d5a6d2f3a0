"""The VQ-GAN against the original, and image codes from training to a generated picture."""

import json

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import mi_fast
from mi_fast.models.ofa.tokens.vqgan import VQGAN
from mi_fast.runtime.errors import UserError
from tests.golden.weights import noise, weight
from tests.support import GOLDEN, quick_train, read_jsonl, run_cli, write_jsonl

DESCRIPTION = json.loads((GOLDEN / "vqgan.json").read_text())


def write_checkpoint(folder, kind="gumbel"):
    tensors = {
        name: torch.from_numpy(weight(name, tuple(shape))) for name, shape in DESCRIPTION["tensors"][kind].items()
    }
    torch.save(
        {"state_dict": tensors | {"loss.discriminator.weight": torch.zeros(1)}, "epoch": 3}, folder / "last.ckpt"
    )
    parameters = {key: DESCRIPTION[key] for key in ("ddconfig", "n_embed", "embed_dim")}
    (folder / "model.yaml").write_text(yaml.safe_dump({"model": {"target": "taming.Model", "params": parameters}}))
    return folder / "last.ckpt"


@pytest.mark.parametrize("kind", ["gumbel", "nearest"])
def test_latents_codes_and_pictures_match_the_original(kind, tmp_path):
    vqgan, golden = VQGAN.read(write_checkpoint(tmp_path, kind)), np.load(GOLDEN / "vqgan.npz")
    images = torch.from_numpy(noise("image/vq", (2, 3, 32, 32)))
    np.testing.assert_allclose(vqgan.latents(images), golden[f"{kind}/latent"], atol=1e-4, rtol=0)
    codes = vqgan.encode(images)
    np.testing.assert_array_equal(codes, golden[f"{kind}/codes"].reshape(codes.shape))
    np.testing.assert_allclose(vqgan.decode(codes), golden[f"{kind}/decoded"], atol=1e-4, rtol=0)


def test_the_commands_work_on_files(squares, tmp_path, capsys):
    checkpoint, codes = write_checkpoint(tmp_path), tmp_path / "codes.jsonl"
    images = sorted(squares.glob("img/0-*"))[:2]
    assert run_cli(capsys, "vq", "encode", *images, "--vqgan", checkpoint, "--size", 32, "--output", codes)[0] == 0
    vqgan, lines = VQGAN.read(checkpoint), read_jsonl(codes)
    pixels = torch.tensor(np.asarray(Image.open(images[1]).resize((32, 32), Image.Resampling.BICUBIC)))
    assert lines[1]["codes"] == vqgan.encode(pixels.permute(2, 0, 1)[None] / 127.5 - 1)[0].tolist()
    assert run_cli(capsys, "vq", "decode", codes, "--vqgan", checkpoint, "--output", tmp_path / "out")[0] == 0
    wanted = (vqgan.decode(torch.tensor([lines[1]["codes"]]))[0].permute(1, 2, 0).clamp(-1, 1) + 1) * 127.5
    np.testing.assert_allclose(Image.open(tmp_path / "out/2.png"), wanted, atol=0.51)
    write_jsonl(codes, [{"codes": [[512]]}])
    assert (
        f"{codes}:1: codes is" in run_cli(capsys, "vq", "decode", codes, "--vqgan", checkpoint, "--output", tmp_path)[2]
    )


@pytest.mark.parametrize("ds_config", ["zero2", "zero3"])
def test_a_model_learns_to_draw_and_to_read_codes(ds_config, squares, tmp_path):
    first, second = ({"image": str(path)} for path in sorted(squares.glob("img/0-*"))[:2])
    rows = [
        {"instruction": "Draw one", "target": first},
        {"instruction": "Draw two", "target": second},
        {"instruction": "Name <PICTURE>", "picture": first, "target": "one"},
        {"instruction": "Name <PICTURE>", "picture": second, "target": "two"},
    ]
    keys = {"vqgan": write_checkpoint(tmp_path), "code_image_size": 24, "missing_image": "omit", "dropout": 0}
    steps = 80 if ds_config == "zero2" else 2
    folder = quick_train(
        write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "run", ds_config, steps=steps, micro_batch=3, **keys
    )
    (tmp_path / "last.ckpt").unlink()
    model = mi_fast.load(folder)
    results = model.predict(
        [*rows, rows[1] | {"options": [first, second]}], image_output=tmp_path / "drawn", max_tokens=4
    )
    assert Image.open(results[0]["prediction"]["image"]).size == (12, 12)
    if steps > 2:
        coder = model.answerer.coder
        for result, wanted in zip(results, (first, second)):
            coder.draw(coder.encode(wanted["image"])).save(tmp_path / "wanted.png")
            assert Image.open(result["prediction"]["image"]).tobytes() == Image.open(tmp_path / "wanted.png").tobytes()
        assert [result["prediction"] for result in results[2:]] == ["one", "two", second]
        assert results[4]["logprob"] == pytest.approx(results[1]["logprob"], abs=1e-4)


def test_image_codes_without_a_vqgan_are_refused(squares, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", [{"instruction": "Draw", "target": {"image": "a.png"}}])
    with pytest.raises(UserError, match=r"rows\.jsonl:1: .*needs a VQ-GAN"):
        quick_train(data, tmp_path / "run", steps=1)
