import pytest

from mi_fast.demo.chance import chance_scores
from tests.support import write_jsonl


def test_chance_is_a_random_option_or_else_a_random_rows_answer(tmp_path):
    here, there = [0, 0, 10, 10], [20, 20, 30, 30]
    rows = [
        {"task": "choose", "references": ["a"], "options": ["a", "b"]},
        {"task": "choose", "references": ["a"], "options": ["a", "b", "c", "d"]},
        *({"task": "find", "references": [box]} for box in (here, here, here, there)),
        *({"task": "name", "references": [name]} for name in ("red ring", "red cross")),
    ]
    lines = [row | {"id": number, "instruction": 0, "prediction": "a"} for number, row in enumerate(rows)]
    expected = {"choose": 100 * (1 / 2 + 1 / 4) / 2, "find": 100 * (9 + 1) / 16, "name": 75}
    assert chance_scores(write_jsonl(tmp_path / "predictions.jsonl", lines)) == pytest.approx(expected)
