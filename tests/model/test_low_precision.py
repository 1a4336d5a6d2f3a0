"""A whole model in bf16, and with its ops compiled, against the plain model in fp32."""

from functools import cache, partial

import pytest
import torch

import mi_fast
from mi_fast.kernels import backend
from mi_fast.kernels.smoothed_loss import smoothed_loss
from mi_fast.models.ofa.batches.packing import Example
from mi_fast.models.ofa.checkpoints.sources import read_model
from tests.support import make_batch, read_jsonl


def option_logprobs(results):
    return [
        {option["option"]: option["logprob"] for option in result["options"]}
        for result in results
        if "options" in result
    ]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_inference_in_16_bits_follows_fp32(precision, tuned, squares):
    rows = read_jsonl(squares / "train.jsonl")
    exact, rounded = (
        mi_fast.load(tuned, precision=each).predict(rows, image_root=squares) for each in ("fp32", precision)
    )
    wanted, found = option_logprobs(exact), option_logprobs(rounded)
    assert len({max(options, key=options.get) for options in wanted}) > 1, "the answers must depend on the picture"
    assert found != wanted
    for one, other in zip(found, wanted, strict=True):
        assert one == pytest.approx(other, abs=0.15)
    same = [(one, other) for one, other in zip(rounded, exact) if one["prediction"] == other["prediction"]]
    assert len(same) >= 0.9 * len(rows)  # A near tie may fall either way.
    assert [one["logprob"] for one, _ in same] == pytest.approx([other["logprob"] for _, other in same], abs=0.15)


def test_the_loss_of_bf16_logits_is_computed_in_fp32():
    logits = (4 * torch.randn(3, 1000, generator=torch.Generator().manual_seed(0))).bfloat16()
    rounded, exact = (smoothed_loss(each, torch.tensor([0, 5, 999]), 1000, 0.1) for each in (logits, logits.double()))
    assert rounded.item() == pytest.approx(exact.item(), rel=1e-6)


@pytest.fixture
def traced(monkeypatch):
    """Tracing, autograd and guards are the real ones. Generating code would take a C++ compiler minutes."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    monkeypatch.setattr(backend, "_compile", cache(backend._compile.__wrapped__))
    torch.compiler.reset()


def loss_and_gradient(model, mode, lengths):
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    examples = [Example([0, *[7] * length, 2], index % 2, [9] * length + [2]) for index, length in enumerate(lengths)]
    with backend.use(mode):
        loss = model(make_batch(examples, images, 2), 0.1)
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return loss, *gradients


def test_the_compiled_back_end_trains_a_whole_model_and_traces_once(traced, start):
    model = read_model(str(start)).build()
    loss_and_gradient(model, "compiled", [3, 6, 2])
    assert backend._compile.cache_info().currsize >= 3
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled = loss_and_gradient(model, "compiled", [9, 2, 4, 11])
    torch.testing.assert_close(compiled, loss_and_gradient(model, "reference", [9, 2, 4, 11]), rtol=1e-4, atol=1e-5)


def test_the_compiled_back_end_answers_as_the_reference_does(traced, tuned, squares):
    rows, results = read_jsonl(squares / "test.jsonl")[:6], {}
    for mode in ("compiled", "reference"):
        with backend.use(mode):
            results[mode] = mi_fast.load(tuned, precision="fp32").predict(rows, image_root=squares)
    assert backend._compile.cache_info().currsize >= 2
    for found, wanted in zip(*results.values(), strict=True):
        assert found["prediction"] == wanted["prediction"]
        assert found["logprob"] == pytest.approx(wanted["logprob"], abs=1e-4)
