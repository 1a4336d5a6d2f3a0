"""A transformers model on a GPU, in both ways of answering."""

import pytest

import mi_fast
from mi_fast.models.transformers.answering import trial
from tests.null_gpu.counters import counting
from tests.support import read_jsonl, write_jsonl, write_squares
from tests.tiny_vlms import write_tiny_vlm


@pytest.mark.parametrize("sharing", [True, False])
def test_rows_are_ranked_and_answered(sharing, tmp_path, monkeypatch):
    write_jsonl(tmp_path / "test.jsonl", write_squares(tmp_path, 4))
    rows = read_jsonl(tmp_path / "test.jsonl")
    # This GPU computes nothing, so the trial runs for its launches alone.
    measure = trial.measure
    monkeypatch.setattr(trial, "measure", lambda *arguments: (measure(*arguments), 0.0)[1])
    model = mi_fast.load(write_tiny_vlm("llava", tmp_path / "model"), sharing=sharing)
    assert model.answerer.model.device.type == "cuda"
    with counting() as counts:
        results = model.predict(rows, image_root=tmp_path, instructions=tmp_path / "instructions.yaml", max_tokens=3)
    assert len(results) == len(rows)
    assert counts["launches"] > 0
