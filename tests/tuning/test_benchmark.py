"""The two sides of bench/tuning.py do the same work."""

import pytest

from bench import tuning, tuning_sides


def test_the_trainer_with_peft_has_our_losses(tiny_model, tmp_path):
    case = tuning.Case(photos=2, rows_per_photo=2)
    rows = tuning.write_rows(tmp_path, case, tmp_path / "rows.jsonl")
    found = []
    for number, (side, run) in enumerate(tuning.SIDES.items()):
        output = tmp_path / f"run-{number}"
        job = tuning_sides.Job(str(tiny_model("idefics3")), rows, output, image_size=32, batch_size=2, precision="fp32")
        found.append({"case": "tiny", "side": side, "rows": 4, "precision": "fp32"} | run(job))
    ours, theirs = found
    assert len(ours["losses"]) == 4
    assert ours["losses"] == pytest.approx(theirs["losses"], abs=1e-4)
    _, targets = tuning.tables(found, on_gpu=False)
    assert len(targets.rows) == len(tuning.EPOCH_NAMES)
