"""The baselines' model against the original OFA, and its decoding against its own uncached forward pass."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from bench import flops
from bench.plain.decoding import greedy, score_options
from bench.plain.ofa import EOS, PAD, Batch, PlainOFA, padded, shifted, visible_keys
from mi_fast.models.ofa.network.architecture import SIZES
from tests.golden.weights import noise
from tests.support import GOLDEN, golden_weights

ARRAYS = np.load(GOLDEN / "ofa_tiny.npz")
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def model():
    return PlainOFA(golden_weights(), CPU, torch.float32)


def golden_batch(case):
    prompts, targets, has_image = (torch.from_numpy(ARRAYS[f"{case}/{f}"]) for f in ("prompt", "target", "has_image"))
    side = int(ARRAYS[f"{case}/image_size"])
    images = torch.from_numpy(noise(f"image/{case}", (len(prompts), 3, side, side))).permute(0, 2, 3, 1)
    return Batch(images, prompts.long(), targets.long(), visible_keys(prompts, (side // 16) ** 2, has_image))


def forced_logprobs(model, memory, targets):
    return model.logits(model.teacher_force(model.decoder.context(memory, targets.shape[1]), targets)).log_softmax(2)


@pytest.mark.parametrize("case", ["basic", "long", "no_image"])
def test_outputs_and_gradient_norms_match_the_original(model, case):
    batch = golden_batch(case)
    with torch.no_grad():
        memory = model.encode(batch.images, batch.prompts, batch.visible)
        logprobs = forced_logprobs(model, memory, batch.targets).gather(2, batch.targets[:, :, None])[:, :, 0]
    visible = slice(None) if batch.visible is None else batch.visible.numpy()
    states = memory.states[:, :, ::32].numpy()
    np.testing.assert_allclose(states[visible], ARRAYS[f"{case}/encoder_out"][visible], atol=1e-4, rtol=0)
    np.testing.assert_allclose(logprobs[batch.targets != PAD], ARRAYS[f"{case}/target_logprob"], atol=1e-4, rtol=0)

    loss, parameters = model(batch, 0.1), dict(model.named_parameters())
    assert loss.item() == pytest.approx(float(ARRAYS[f"{case}/loss"]), rel=1e-5)
    gradients = dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values()))))
    for name, norm in zip(ARRAYS["parameter_names"], ARRAYS[f"{case}/grad_norm"]):
        found = gradients[name].double().norm().item() if name in gradients else 0
        assert found == pytest.approx(norm, rel=3e-2 if "embed_images" in name else 1e-3, abs=1e-5), name


@torch.no_grad()
def test_cached_steps_match_one_uncached_pass(model):
    batch = golden_batch("basic")
    memory, (samples, length) = model.encode(batch.images, batch.prompts, batch.visible), batch.targets.shape
    context = model.decoder.context(memory, length, model.decoder.project(memory))
    caches = [tuple(torch.zeros(2, samples, 4, length, 64)) for _ in context.sources]
    words = model.encoder.embed_tokens(shifted(batch.targets))
    steps = [model.decoder.step(words[:, [step]], context, caches, torch.tensor([step])) for step in range(length)]
    uncached = model.teacher_force(model.decoder.context(memory, length), batch.targets)
    torch.testing.assert_close(torch.cat(steps, 1), uncached, atol=1e-4, rtol=0)


@torch.no_grad()
def test_search_and_option_scores_match_teacher_forcing(model):
    batch = golden_batch("basic")
    memory = model.encode(batch.images, batch.prompts, batch.visible)
    sources = model.decoder.project(memory)
    tokens, logprobs, _ = greedy(model, memory, sources, max_tokens=4)
    uncached = forced_logprobs(model, memory, tokens)
    assert torch.equal(tokens[:, :-1], uncached[:, :-1].argmax(2))
    assert (tokens[:, -1] == EOS).all()
    torch.testing.assert_close(logprobs, uncached.gather(2, tokens[:, :, None])[:, :, 0], atol=1e-4, rtol=0)

    options = padded([option for own in tokens.tolist() for option in (own, own[:2])]).unflatten(0, (-1, 2))
    wanted = torch.stack([logprobs.sum(1), logprobs[:, :2].sum(1)], 1)
    torch.testing.assert_close(score_options(model, memory, sources, options), wanted, atol=1e-4, rtol=0)


def test_the_flop_formula_counts_what_a_further_sample_costs(model):
    def counted(samples):
        images, ids = torch.zeros(samples, 64, 64, 3), torch.full((samples, 20), 7)
        with FlopCounterMode(display=False) as counter:
            model(Batch(images, ids, ids[:, :5], None), 0.1)
        return counter.get_total_flops()

    size, source = SIZES["tiny"], 16 + 20
    encoding = flops.resnet_flops(size, 64) + flops.encoder_flops(size, source)
    assert encoding + flops.decoder_flops(size, 59457, source, 5, may_absorb=False) == counted(2) - counted(1)
