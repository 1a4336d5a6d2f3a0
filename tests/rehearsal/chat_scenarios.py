"""A transformers model on a GPU, in the shared way. The library's `generate` would never end on the zeros read here."""

import mi_fast
from mi_fast.models.transformers.answering import trial
from tests.null_gpu.counters import counting
from tests.support import read_jsonl, write_jsonl, write_squares
from tests.tiny_vlms import write_tiny_vlm


def test_rows_are_ranked_and_answered(tmp_path, monkeypatch):
    write_jsonl(tmp_path / "test.jsonl", write_squares(tmp_path, 4))
    rows = read_jsonl(tmp_path / "test.jsonl")
    # This GPU computes nothing: the model cannot count its picture's tokens, and the trial only makes its launches.
    monkeypatch.setenv("TRANSFORMERS_DISABLE_TORCH_CHECK", "1")
    measure = trial.measure
    monkeypatch.setattr(trial, "measure", lambda *arguments: (measure(*arguments), 0.0)[1])

    model = mi_fast.load(write_tiny_vlm("llava", tmp_path / "model"), sharing=True)
    assert model.answerer.model.device.type == "cuda"
    towers = []
    watching = model.answerer.model.model.vision_tower.register_forward_hook(lambda *_: towers.append(1))
    with watching, counting() as counts:
        results = model.predict(rows, image_root=tmp_path, instructions=tmp_path / "instructions.yaml", max_tokens=3)
    assert len(results) == len(rows)
    assert counts["launches"] > 0
    assert len(towers) == 1  # For all four pictures.
