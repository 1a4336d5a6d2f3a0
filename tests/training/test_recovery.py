"""A pass that runs out of memory, planted on a CPU. tests/rehearsal meets the real allocator."""

import pytest
import torch

from mi_fast.models.ofa.network.ofa import OFA
from mi_fast.runtime.errors import UserError
from mi_fast.training.checkpoints import read_progress
from tests.support import largest_difference, quick_train, read_jsonl, weights_of

KEYS = {"bins": None, "bpe_size": None, "steps": 3, "batch_size": 16, "log_every": 1, "dropout": 0, "eps": 1e-3}


def plant_a_limit(monkeypatch, most_samples, after_passes):
    forward, samples_of_passes = OFA.forward, []

    def limited(model, batch, *arguments):
        samples_of_passes.append(len(batch.targets.starts) - 1)
        if len(samples_of_passes) > after_passes and samples_of_passes[-1] > most_samples:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(model, batch, *arguments)

    monkeypatch.setattr(OFA, "forward", limited)
    return samples_of_passes


def losses(model):
    return [line["loss"] for line in read_jsonl(model.parent / "metrics.jsonl")]


@pytest.mark.parametrize("ds_config", ["zero0", "zero2"])
def test_a_step_that_fails_half_way_gives_the_same_weights(ds_config, squares, start, tmp_path, monkeypatch, capsys):
    keys = KEYS | {"model": str(start), "precision": "fp32", "micro_batch": 8}
    unbroken = quick_train(squares, tmp_path / "unbroken", ds_config, **keys)
    samples_of_passes = plant_a_limit(monkeypatch, most_samples=5, after_passes=3)
    recovered = quick_train(squares, tmp_path / "recovered", ds_config, **keys)
    assert "Out of memory, so this step runs again" in capsys.readouterr().err
    assert samples_of_passes[:4] == [8] * 4
    assert samples_of_passes[-1] <= 5
    assert losses(recovered) == pytest.approx(losses(unbroken), rel=1e-5)
    assert largest_difference(weights_of(recovered), weights_of(unbroken)) < 2e-6


def test_when_one_row_does_not_fit_the_run_saves_and_says_so(squares, start, tmp_path, monkeypatch):
    samples_of_passes = plant_a_limit(monkeypatch, most_samples=0, after_passes=2)
    with pytest.raises(UserError, match="out of memory; "):
        quick_train(squares, tmp_path, **KEYS | {"model": str(start), "micro_batch": 8})
    assert samples_of_passes[-1] == 1
    progress = read_progress(tmp_path / "checkpoints/step-00000001")
    assert (progress.step, progress.samples) == (1, 16)
