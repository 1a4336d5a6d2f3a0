"""The model against the original OFA's outputs and gradients. The tolerances come with the golden values."""

from functools import cache

import numpy as np
import pytest
import torch

from mi_fast.models.ofa.batches.packing import Example
from mi_fast.models.ofa.checkpoints.bundle import weight_shapes
from mi_fast.models.ofa.checkpoints.layouts import to_fairseq
from mi_fast.models.ofa.network.architecture import SIZES, Settings
from tests.golden.weights import noise
from tests.support import GOLDEN, golden_bundle, make_batch

ARRAYS = np.load(GOLDEN / "ofa_tiny.npz")
CASES = ["basic", "long", "live_batchnorm", "no_image", "image_codes"]


@cache
def probe(name, shape):
    return torch.from_numpy(noise("probe/" + name, shape))


def golden_batch(case):
    prompts, targets, has_image = (ARRAYS[f"{case}/{field}"] for field in ("prompt", "target", "has_image"))
    side = int(ARRAYS[f"{case}/image_size"])
    images = torch.from_numpy(noise(f"image/{case}", (len(prompts), 3, side, side))).permute(0, 2, 3, 1)
    examples = [
        Example(prompt[prompt != 1].tolist(), i if has_image[i] else -1, target[target != 1].tolist(), "codes" in case)
        for i, (prompt, target) in enumerate(zip(prompts, targets))
    ]
    return make_batch(examples, images, side // 16), examples


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["fp32", "fp64"])
@pytest.mark.parametrize("case", CASES)
def test_outputs_and_every_gradient_match_the_original(case, dtype, bart_sized_tokenizer):
    live = case == "live_batchnorm"
    model = golden_bundle(bart_sized_tokenizer).build().to(dtype)
    model.resnet.live_statistics = live
    for unit in model.resnet.units:  # Live statistics must not leak into the shared golden weights.
        unit.running_mean, unit.running_var = unit.running_mean.clone(), unit.running_var.clone()
    batch, examples = golden_batch(case)
    patches = batch.prompts.grid**2

    with torch.no_grad():
        memory = model.encode(model.resnet(batch.images), batch.prompts)
        logits = model.logits(model.teacher_force(memory, batch.targets))[:, : model.vocabulary_size]
    wanted = [
        states[0 if example.image >= 0 else patches : patches + len(example.prompt)]
        for states, example in zip(ARRAYS[f"{case}/encoder_out"], examples)
    ]
    tolerance = 1e-3 if live and dtype == torch.float32 else 1e-4
    np.testing.assert_allclose(memory.states[:, ::32], np.concatenate(wanted), atol=tolerance, rtol=0)
    np.testing.assert_allclose(logits[:, ::1009], ARRAYS[f"{case}/logits"], atol=1e-4, rtol=0)
    logprobs = logits.log_softmax(1).gather(1, batch.targets.labels[:, None])[:, 0]
    np.testing.assert_allclose(logprobs, ARRAYS[f"{case}/target_logprob"], atol=1e-4, rtol=0)

    loss = model(batch, 0.1)
    assert loss.item() == pytest.approx(float(ARRAYS[f"{case}/loss"]), rel=1e-5)
    parameters = dict(model.named_parameters())
    gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
    gradients = to_fairseq(dict(zip(parameters, gradients)), model.vocabulary_size)
    assert sorted(gradients) == sorted(ARRAYS["parameter_names"])
    for name, norm, dot in zip(ARRAYS["parameter_names"], ARRAYS[f"{case}/grad_norm"], ARRAYS[f"{case}/grad_probe"]):
        gradient = gradients[name].double()
        allowed = (1e-4, 1e-4) if dtype == torch.float64 else (3e-2, 2e-1) if "embed_images" in name else (1e-3, 1e-3)
        assert abs(gradient.norm() - norm) <= allowed[0] * norm + 1e-5, name
        assert abs((gradient * probe(name, tuple(gradient.shape))).sum() - dot) <= allowed[1] * norm + 1e-5, name


@pytest.mark.parametrize(
    ("size", "parameters"),
    [
        ("tiny", 33_488_336),
        ("medium", 92_892_000),
        ("base", 182_238_536),
        ("large", 472_977_152),
        ("huge", 929_486_848),
    ],
)
def test_each_size_has_the_published_parameter_count(size, parameters):
    shapes = weight_shapes(Settings(SIZES[size]), 59457)
    assert sum(tensor.numel() for name, tensor in shapes.items() if "running_" not in name) == parameters
