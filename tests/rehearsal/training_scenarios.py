"""`train` on a small model, under each ZeRO stage and execution key."""

import pytest
import torch

from tests.null_gpu.counters import counters, counting
from tests.rehearsal.common import (
    FUSED,
    HOST_WAITS_BY_STAGE,
    SMALL,
    assert_steady,
    counted_training,
    varied_lengths,
    write_rows,
)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("data"), 64, varied_lengths, text_share=0.3)


@pytest.mark.parametrize("ds_config", HOST_WAITS_BY_STAGE)
def test_stage(ds_config, rows, tmp_path):
    steps = counted_training(ds_config, data=rows, output=tmp_path, **FUSED)
    assert_steady(steps, host_waits=HOST_WAITS_BY_STAGE[ds_config], graphs=ds_config != "zero3")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"micro_batch": 3}, {}),
        ({"micro_batch": "auto"}, {}),
        ({"missing_image": "omit"}, {}),
        ({"lora_rank": 4}, {}),
        ({"freeze_resnet": True}, {}),
        ({"fp8": True}, {}),
        ({"kernels": "reference"}, {}),
        ({"kernels": "reference", "precision": "fp32"}, {}),
        ({"kernels": "reference", "precision": "fp16"}, {"host_waits": 1}),  # For the loss scale.
        ({"cuda_graphs": False}, {"graphs": False}),
        ({"activation_checkpointing": True}, {"graphs": False}),
        ({"batchnorm": "live"}, {"graphs": False}),
    ],
    ids=str,
)
def test_key(keys, expected, rows, tmp_path):
    assert_steady(counted_training(data=rows, output=tmp_path, **FUSED | keys), **expected)


def test_validation_has_the_graphs_memory_and_training_takes_it_back(rows, tmp_path):
    keys = {"valid_data": rows, "valid_rows_per_task": 4, "eval_every": 4}
    steps = counted_training(data=rows, output=tmp_path, **FUSED | keys)
    assert [number for number, counts in enumerate(steps, 1) if counts["captures"]] == [5]
    assert all(counts["replays"] for counts in steps)
    assert len(list(tmp_path.glob("valid/*/scores.json"))) == 2


def test_resuming(rows, tmp_path):
    counted_training(data=rows, output=tmp_path, save_every=2, stop_after=3, **FUSED)
    assert len(counted_training(data=rows, output=tmp_path, **FUSED)) == SMALL["steps"] - 2


def test_a_wait_and_a_recompile_would_be_seen():
    double = torch.compile(lambda x: 2 * x, dynamic=False, backend="eager")
    with counting() as counts:
        for size in (2, 3):
            double(torch.ones(size, device="cuda")).sum().item()
    assert (counts["host_waits"], counts["compiled_graphs"]) == (2, 2)
    assert counters.launches >= counts["launches"] > 0
