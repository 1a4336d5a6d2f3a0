"""The step that takes the place of DeepSpeed's own under ZeRO-1 and -2."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mi_fast.kernels import adamw_update
from mi_fast.runtime.errors import UserError
from mi_fast.training import internals, preparation
from tests.support import largest_difference, quick_train, read_jsonl, weights_of

KEYS = {"steps": 2, "dropout": 0, "eps": 1e-3, "bins": None, "bpe_size": None}


def write_file(path, **document):
    path.write_text(json.dumps({"zero_optimization": {"stage": 2}} | document))
    return path


@pytest.fixture
def engines(monkeypatch):
    made, make_engine = [], preparation.make_engine

    def keep(*arguments, **keywords):
        made.append(make_engine(*arguments, **keywords))
        return made[-1]

    monkeypatch.setattr(preparation, "make_engine", keep)
    return made


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_end_of_a_step_copies_no_whole_gradient(precision, engines, squares, start, tmp_path, monkeypatch):
    quick_train(squares, tmp_path, model=str(start), precision=precision, **KEYS)
    (engine,) = engines
    new_sizes = [0]

    class Allocations(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            if not op.is_view and not op._schema.is_mutable:
                new_sizes.extend(leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
            return result

    monkeypatch.setattr(adamw_update, "_CPU_PIECE", 10_000)
    with Allocations():
        engine.step([], most_batches=0, tokens=1, filler=None)
    assert sum(shape.numel() for shape in engine.shapes.values()) > 100_000
    assert max(new_sizes) <= 10_000


def test_in_fp32_the_masters_are_the_weights(engines, squares, start, tmp_path):
    quick_train(squares, tmp_path, model=str(start), precision="fp32", **KEYS)
    (engine,) = engines
    masters = {group["params"][0].untyped_storage().data_ptr() for group in engine.optimizer.param_groups}
    assert {parameter.untyped_storage().data_ptr() for parameter in engine.model.parameters()} == masters


def test_a_setting_that_it_cannot_honour_is_named_and_left_to_deepspeed(squares, start, tmp_path, capsys):
    keys = KEYS | {"model": str(start), "precision": "fp32"}
    fused = quick_train(squares, tmp_path / "fused", **keys)
    assert "DeepSpeed's own" not in capsys.readouterr().err
    file = write_file(tmp_path / "ds.json", optimizer={"type": "AdamW", "params": {"maximize": True}})
    uphill = quick_train(squares, tmp_path / "uphill", file, **keys | {"steps": 1})
    assert "ds.json sets optimizer.params.maximize, so each step ends with DeepSpeed's own" in capsys.readouterr().err
    before, name = weights_of(start), "encoder.layers.0.fc1.weight"
    down, up = ((weights_of(model)[name] - before[name]).flatten() for model in (fused, uphill))
    assert torch.cosine_similarity(down, up, dim=0) < -0.5


def test_it_follows_a_scheduler_that_moves_the_betas(squares, start, tmp_path):
    cycle = {"cycle_min_lr": 1e-4, "cycle_max_lr": 1e-3, "cycle_first_step_size": 2, "cycle_min_mom": 0.2}
    scheduler = {"type": "OneCycle", "params": cycle}
    keys = KEYS | {"model": str(start), "precision": "fp32", "steps": 4}
    models = []
    for stage in (0, 2):
        file = write_file(tmp_path / "ds.json", scheduler=scheduler, zero_optimization={"stage": stage})
        models.append(quick_train(squares, tmp_path / str(stage), file, **keys))
    assert largest_difference(*map(weights_of, models)) < 2e-6


def test_deepspeeds_timers_and_reports_still_work(squares, start, tmp_path):
    file = write_file(tmp_path / "ds.json", wall_clock_breakdown=True, steps_per_print=1)
    model = quick_train(squares, tmp_path / "run", file, model=str(start), **KEYS)
    assert largest_difference(weights_of(model), weights_of(start)) > 0


@pytest.mark.parametrize("name", ["single_partition_of_fp32_groups", "communication_data_type"])
def test_a_private_name_that_is_gone_stops_the_run_and_is_named(name, squares, start, tmp_path, monkeypatch):
    deepspeed = internals.import_deepspeed(torch.device("cpu"))
    initialize = deepspeed.initialize

    def initialize_as_a_later_release(**arguments):
        results = initialize(**arguments)
        delattr(results[0].optimizer, name)
        return results

    monkeypatch.setattr(deepspeed, "initialize", initialize_as_a_later_release)
    with pytest.raises(UserError, match=rf"deepspeed [\d.]+ has no DeepSpeedZeroOptimizer.{name}, which training"):
        quick_train(squares, tmp_path, model=str(start), **KEYS)


@pytest.mark.parametrize("ds_config", ["zero0", "zero2"])
@pytest.mark.parametrize("clip_norm", [0, 1000])
def test_a_gradient_within_the_limit_or_without_one_is_left_whole(clip_norm, ds_config, squares, start, tmp_path):
    keys = KEYS | {"steps": 1, "clip_norm": clip_norm, "precision": "fp32"}
    quick_train(squares, tmp_path, ds_config, model=str(start), **keys)
    norm = read_jsonl(tmp_path / "metrics.jsonl")[0]["grad_norm"]
    stored = load_file(tmp_path / "checkpoints/step-00000001/optimizer.safetensors")
    mean = torch.cat([moment.flatten() for name, moment in stored.items() if name.startswith("exp_avg/")])
    assert 2 < norm < 500
    assert mean.double().norm().item() == pytest.approx((1 - 0.9) * norm, rel=1e-4)
