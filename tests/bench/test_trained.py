"""The benchmarks that need a trained model, on the smallest one."""

import json
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from bench import best_option, decode, decode_cases, exports, precision


def rows_by_side(monkeypatch, output, script, *arguments):
    monkeypatch.setattr(sys, "argv", [script.__file__, *map(str, arguments), "--json", str(output)])
    script.main()
    return {row["side"]: row for row in json.loads(output.read_text())["rows"]}


def test_the_search_is_checked_and_timed_on_a_model_that_the_script_trains(monkeypatch, tmp_path):
    arguments = "--size", "pico", "--image-size", 32, "--steps", 2, "--rows", 2, "--skip", decode_cases.COMPILED
    rows = rows_by_side(monkeypatch, tmp_path / "best.json", best_option, *arguments)
    assert rows["ours"]["same"] == rows[decode_cases.EAGER]["same"] == 2
    assert rows["ours"]["nodes"] < rows[best_option.FULL]["nodes"]


def test_a_search_that_misses_the_best_option_is_not_timed():
    def result(found):
        trial = best_option.Trial(1, 9, [3], [90], np.array([-3.0, -1.0, -1.001]), found, confidence=0.5)
        return best_option.search_result([trial], tolerance=0.01)

    assert (result(1)["same"], result(2)["same"]) == (1, 0)
    assert "wrong" in result(0)["note"]


def test_each_precision_is_compared_with_fp32_on_a_given_model(monkeypatch, tmp_path, tuned, squares):
    monkeypatch.setitem(precision.ROUNDED, "cpu", ("int8",))
    arguments = "--model", tuned, "--data", squares / "test.jsonl"
    rows = rows_by_side(monkeypatch, tmp_path / "precision.json", precision, *arguments)
    assert rows["int8"]["answers"] == 24
    assert rows["int8"]["difference"] == rows["int8"]["score"] - rows["fp32"]["score"]
    assert rows["int8"]["ranked_changed"] < 50


@pytest.mark.skipif(not all(map(find_spec, exports.PACKAGES)), reason="needs ONNX Runtime, OpenVINO and NNCF")
def test_the_exports_give_the_encoders_states(monkeypatch, tmp_path):
    rows = rows_by_side(monkeypatch, tmp_path / "encoder.json", decode, "--case", "encoder nano/64/1 int8", "--runs", 1)
    assert all(rows[side]["median_ms"] > 0 for side in decode_cases.EXPORTS)
