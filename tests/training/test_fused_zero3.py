"""The fused kernels hand parameters across modules, which ZeRO-3 must keep gathered."""

import json

from mi_fast.kernels import backend
from tests.support import largest_difference, quick_train, weights_of


def test_triton_kernels_under_zero3_learn_as_the_references_do(squares, tmp_path):
    ds_config = tmp_path / "ds.json"
    zero = {"stage": 3, "stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
    ds_config.write_text(json.dumps({"zero_optimization": zero}))
    keys = {"model": "scratch:pico", "steps": 2, "batch_size": 1, "dropout": 0.0, "eps": 1e-3, "precision": "fp32"}
    with backend.use("auto"):
        fused = quick_train(squares, tmp_path / "fused", ds_config, kernels="triton", **keys)
        plain = quick_train(squares, tmp_path / "plain", kernels="reference", **keys)
    assert 0 < largest_difference(weights_of(fused), weights_of(plain)) < 1e-5
