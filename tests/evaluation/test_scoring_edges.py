"""Cases that tell each metric and summary from a near miss: a median for a mean, the first reference for any."""

import statistics

import pytest

from mi_fast.metrics.accuracy import accuracy, same_answer
from mi_fast.metrics.boxes import box_accuracy, box_f1
from mi_fast.schema.values import parse_value
from tests.evaluation.helpers import score_file
from tests.support import write_jsonl

LEFT, NEAR_LEFT, RIGHT = [0, 0, 10, 10], [0, 0, 10, 11], [20, 0, 30, 10]


def parsed(values):
    return [parse_value(value) for value in values]


@pytest.mark.parametrize(
    ("metric", "prediction", "references", "options", "expected"),
    [
        (box_accuracy, [LEFT, RIGHT], [LEFT], [], 1),
        (box_accuracy, [RIGHT, LEFT], [LEFT], [], 0),
        (box_accuracy, LEFT, [RIGHT, LEFT], [], 1),
        (box_accuracy, [], [LEFT], [], 0),
        (box_accuracy, [], [[]], [], 1),
        (box_f1, [LEFT], [[RIGHT], [LEFT]], [], 1),
        (accuracy, [LEFT], [[LEFT, RIGHT]], [], 0),
        (accuracy, [RIGHT, NEAR_LEFT], [[LEFT, RIGHT]], [], 1),
        (accuracy, "b", ["a", "b"], ["a", "b", "c"], 1),
        (accuracy, RIGHT, [LEFT, RIGHT], [LEFT, RIGHT], 1),
    ],
)
def test_one_prediction(metric, prediction, references, options, expected):
    assert metric(parse_value(prediction), parsed(references), parsed(options)) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("A dog.", "a dog", True), ("dog", "cat", False), (LEFT, NEAR_LEFT, True), (LEFT, RIGHT, False)],
)
def test_whether_two_answers_agree(first, second, expected):
    assert same_answer(parse_value(first), parse_value(second), []) == expected


def lines(task, right_by_instruction, rows, **extra):
    shared = {"task": task, "references": ["yes"], "metric": "accuracy"} | extra
    return [
        shared | {"id": row, "instruction": index, "prediction": "yes" if row < right else "no"}
        for index, right in enumerate(right_by_instruction)
        for row in range(rows)
    ]


def test_summaries_over_instructions_are_means(tmp_path):
    predictions = lines("pictures", [0, 10, 80], rows=100)
    predictions += lines("task5_text", [10, 20, 90], rows=100, text_task=True)
    scores = score_file(write_jsonl(tmp_path / "p.jsonl", predictions))
    task = scores["tasks"]["pictures"]
    assert (task["mean"], scores["aggregate"], scores["text_aggregate"]) == pytest.approx((30, 30, 40))
    assert scores["sensitivity"] == pytest.approx(100 * statistics.stdev([0, 10, 80]) / 30)
    low, high = task["interval"]
    assert 25 < low < 30 < high < 35


def test_tasks_are_resampled_independently(tmp_path):
    """So the mean of four equal tasks has an interval half as wide as that of one."""
    predictions = [line for task in "abcd" for line in lines(task, [200], rows=400)]
    scores = score_file(write_jsonl(tmp_path / "p.jsonl", predictions))
    assert scores["intervals"]["aggregate"] == pytest.approx([50 - 1.96 * 1.25, 50 + 1.96 * 1.25], abs=0.4)
