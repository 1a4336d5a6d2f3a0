import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from mi_fast.evaluation.heat_maps import overlay
from mi_fast.models.ofa.batches.packing import Example, Shape, pack_prompts
from mi_fast.models.ofa.checkpoints.scratch import scratch_bundle
from mi_fast.models.ofa.decoding.attention import patch_attention
from mi_fast.models.ofa.network.architecture import SIZES, Settings
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from tests.support import read_jsonl, run_cli, write_jsonl

GRID = 3


def packed(examples, images):
    return pack_prompts(examples, GRID, Shape.of(examples, images, GRID**2))


def plain_attention(model, features, ids):
    """The encoder on one prompt, written out with whole attention matrices."""
    prompts = packed([Example(ids, 0)], 1)
    x, _, absolute = model.encoder.inputs(model.embed(prompts.ids), features[None], prompts)
    measured = []
    for layer in model.encoder.layers:
        attention = layer.self_attn
        qkv = F.linear(layer.self_attn_layer_norm(x), attention.qkv_proj.weight, attention.qkv_proj.bias)
        q, k, v = (part.view(len(x), attention.heads, -1) for part in qkv.chunk(3, 1))
        scores = torch.einsum("ihd,jhd->hij", q, k) / (2 * q.shape[-1]) ** 0.5
        weights = (scores + layer.bias(absolute, GRID)[:, : len(x), : len(x)]).softmax(-1)
        measured.append(weights[:, GRID**2 :, : GRID**2].mean(1))
        x = x + layer.attn_ln(attention.project_out(torch.einsum("hij,jhd->ihd", weights, v)).rows)
        x = x + layer.fc2(layer.ffn_layernorm(F.gelu(layer.fc1(layer.final_layer_norm(x)))))
    return torch.stack(measured)


@torch.no_grad()
def test_the_measure_equals_a_plain_softmax():
    torch.manual_seed(0)
    settings = Settings(SIZES["nano"], image_size=48, bin_span=48, bins=8, codes=0)
    model = scratch_bundle(settings, Vocabulary.train([], 260, 0, 8), seed=0).build().eval()
    for parameter in model.encoder.parameters():  # Biases and position tables start at zero, and would go untested.
        parameter += 0.5 * torch.randn_like(parameter) * (parameter.std() or 1)
    features = torch.randn(2, GRID**2, model.resnet.channels)
    examples = [Example(torch.randint(260, (length,)).tolist(), image) for length, image in ((7, 1), (2, 0), (19, 1))]

    measured = patch_attention(model, features, packed(examples, 2))

    expected = torch.stack([plain_attention(model, features[e.image], e.prompt) for e in examples])
    torch.testing.assert_close(measured, expected, rtol=1e-3, atol=1e-6)
    assert not any(module._forward_hooks for module in model.modules())


def analyse(capsys, model, data, output, *flags):
    status, out, error = run_cli(capsys, "attention", "--model", model, "--data", data, "--output", output, *flags)
    assert status == 0, error
    return json.loads((output / "attention.json").read_text()), out


def test_the_command_measures_rows_with_pictures_and_draws_them(tuned, squares, tmp_path, capsys):
    result, out = analyse(capsys, tuned, squares, tmp_path, "--heat-maps", 3)
    assert list(result["tasks"]) == ["colour", "find"]
    assert result["prompts"] == 2 * 4 * 2
    assert np.shape(result["per_head"]) == (2, 4)
    assert result["per_layer"] == pytest.approx(np.mean([task["per_layer"] for task in result["tasks"].values()], 0))
    assert f"{result['per_layer'][0]:.3f}" in out
    assert [example["task"] for example in result["examples"]] == ["colour", "find", "colour"]
    assert Image.open(tmp_path / "heat_maps/2.png").size == (384, 288)
    assert (tmp_path / "heat_maps/2-layers.png").exists()

    one_by_one, _ = analyse(capsys, tuned, squares, tmp_path, "--heat-maps", 0, "--batch-size", 1, "--overwrite")
    np.testing.assert_allclose(one_by_one["per_head"], result["per_head"], rtol=1e-4)
    assert not list((tmp_path / "heat_maps").iterdir())


def test_rows_without_pictures_are_refused(tuned, squares, tmp_path, capsys):
    data = write_jsonl(tmp_path / "echo.jsonl", [r for r in read_jsonl(squares / "test.jsonl") if "image" not in r])
    status, _, error = run_cli(capsys, "attention", "--model", tuned, "--data", data, "--output", tmp_path / "out")
    assert status == 1
    assert "none of the chosen rows has an image" in error


def test_the_heat_map_is_brightest_over_the_heaviest_patch():
    weights = np.zeros((4, 4))
    weights[0, 3] = 0.01
    brightness = np.asarray(overlay(Image.new("RGB", (200, 100), "grey"), weights).convert("L"))
    y, x = np.unravel_index(brightness.argmax(), brightness.shape)
    assert (4 * y // brightness.shape[0], 4 * x // brightness.shape[1]) == (0, 3)
