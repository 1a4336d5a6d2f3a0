"""One global batch gives the same update however it is carried out."""

import json

import pytest
import torch

from mi_fast.data.decoders import PillowDecoder
from mi_fast.models.ofa.batches.loader import Loader
from mi_fast.models.ofa.checkpoints.layouts import to_fairseq
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.tokens.codec import Codec
from mi_fast.training.config import TrainConfig
from mi_fast.training.curriculum import Curriculum
from tests.support import largest_difference, quick_train, read_jsonl, weights_of

# Adam turns a gradient of pure rounding noise, such as a key bias's, into a full step unless eps is far above it.
KEYS = {"steps": 3, "batch_size": 7, "dropout": 0, "log_every": 1, "eps": 1e-3, "clip_norm": 0.2}
KEYS |= {"bins": None, "bpe_size": None}


@pytest.fixture(scope="module")
def plain(squares, start):
    """Losses and weights from torch's AdamW on the bare model, with no DeepSpeed, flats or micro-batches."""
    bundle, config = read_model(str(start)), TrainConfig(data=squares, **KEYS)
    model = bundle.build().train()
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    curriculum, cpu = Curriculum(config, {}, False), torch.device("cpu")
    loader = Loader(curriculum.dataset, Codec(bundle.vocabulary, bundle.bin_grid), PillowDecoder(32, cpu), 2, 0, 7)
    groups = [{"params": [p], "weight_decay": 0.01 * (p.ndim > 1)} for p in model.parameters()]
    adam, losses, stage = torch.optim.AdamW(groups, eps=1e-3), [], curriculum.stages[0]
    for step in range(3):
        data = loader.step(stage.mixture, stage.positions(step))
        loss = model(data.batches[0], 0.1) / data.tokens
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        for group, parameter, gradient in zip(adam.param_groups, model.parameters(), gradients):
            group["lr"], parameter.grad = 1e-3 * (1 - step / 3), gradient
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.2) > 0.2, "the test must exercise clipping"
        adam.step()
        losses.append(loss.item())
    weights = to_fairseq(model.state_dict(), bundle.vocabulary.size)
    assert largest_difference(weights, bundle.weights) > 3e-4
    return losses, weights


@pytest.mark.parametrize(
    ("ds_config", "keys"),
    [
        ("zero0.json", {"micro_batch": 3}),
        ("zero1.json", {"micro_batch": 2}),
        ("zero2.json", {"micro_batch": 7}),
        ("zero2.json", {"micro_batch": 1}),
        ("zero2.json", {"micro_batch": "auto", "activation_checkpointing": True}),
        ("zero2_offload.json", {"micro_batch": 4}),
        ("zero3.json", {"micro_batch": 7}),
        ("zero3.json", {"micro_batch": 2, "activation_checkpointing": True}),
    ],
)
def test_every_stage_and_micro_batch_matches_plain_adamw(ds_config, keys, plain, squares, start, tmp_path):
    model = quick_train(squares, tmp_path, ds_config, model=str(start), **KEYS | keys)
    assert [line["loss"] for line in read_jsonl(tmp_path / "metrics.jsonl")] == pytest.approx(plain[0], rel=1e-5)
    assert largest_difference(weights_of(model), plain[1]) < 2e-6


@pytest.mark.usefixtures("fp16_on_any_cpu")
@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_keeps_fp32_masters(precision, stage, plain, squares, start, tmp_path):
    ds_config = tmp_path / "ds.json"
    section = {"enabled": True} | ({"initial_scale_power": 8} if precision == "fp16" else {})
    ds_config.write_text(json.dumps({precision: section, "zero_optimization": {"stage": stage}}))
    model = quick_train(squares, tmp_path / "run", ds_config, model=str(start), **KEYS | {"micro_batch": 4, "lr": 1e-6})
    assert read_jsonl(tmp_path / "run/metrics.jsonl")[0]["loss"] == pytest.approx(plain[0][0], rel=0.03)
    # Rounding a weight near 1 to bf16 would move it by up to 4e-3.
    assert 1e-7 < largest_difference(weights_of(model), weights_of(start)) < 4e-6


def test_triton_kernels_learn_as_the_references_do(squares, start, tmp_path):
    from mi_fast.kernels import backend

    keys = KEYS | {"model": str(start), "steps": 2, "batch_size": 2, "precision": "fp32"}
    with backend.use("auto"):
        models = [quick_train(squares, tmp_path / name, kernels=name, **keys) for name in ("triton", "reference")]
    losses = [[line["loss"] for line in read_jsonl(model.parent / "metrics.jsonl")] for model in models]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert 0 < largest_difference(*map(weights_of, models)) < 1e-5
