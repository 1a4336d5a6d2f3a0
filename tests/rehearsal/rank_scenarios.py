"""Two GPUs. Each rank runs this file, test by test, in step with the other."""

import json

import pytest
import torch
import torch.distributed as dist

from mi_fast.runtime.ranks import join_ranks
from tests.null_gpu.counters import counters
from tests.rehearsal.common import (
    FUSED,
    HOST_WAITS_BY_STAGE,
    assert_steady,
    counted_training,
    small_model,
    varied_lengths,
    write_rows,
)
from tests.support import run_cli


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return join_ranks().first(lambda: write_rows(tmp_path_factory.mktemp("data"), 64, varied_lengths, text_share=0.3))


@pytest.fixture
def folder(tmp_path):
    return join_ranks().first(lambda: tmp_path)


@pytest.mark.parametrize("ds_config", HOST_WAITS_BY_STAGE)
def test_stage(ds_config, rows, folder):
    steps = counted_training(ds_config, data=rows, output=folder, **FUSED | {"batch_size": 7, "micro_batch": 3})
    assert_steady(steps, host_waits=HOST_WAITS_BY_STAGE[ds_config], graphs=ds_config != "zero3")
    assert all(counts["collectives"] for counts in steps)
    assert (folder / "model/model.safetensors").exists()


def test_evaluate(rows, folder, capsys):
    model = join_ranks().first(lambda: small_model(folder))
    status, _, errors = run_cli(capsys, "evaluate", "--model", model, "--data", rows, "--output", folder / "scores")
    assert status == 0, errors
    assert len((folder / "scores/predictions.jsonl").read_text().splitlines()) == 64
    assert "words" in json.loads((folder / "scores/scores.json").read_text())["tasks"]


def test_each_rank_has_kept_to_its_own_gpu_and_both_have_issued_the_same_collectives():
    rank = join_ranks().rank
    assert torch.cuda.current_device() == rank
    assert [bool(count) for count in counters.launches_by_device[:2]] == [rank == 0, rank == 1]
    dist.destroy_process_group()  # The null GPU aborts here if they differ.
