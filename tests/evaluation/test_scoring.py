"""Metrics and their summaries, on values worked out on paper."""

import json
import random

import pytest
from rouge_score.rouge_scorer import RougeScorer

from mi_fast.evaluation.scoring import score_file
from mi_fast.metrics.registry import METRICS
from mi_fast.runtime.errors import UserError
from mi_fast.tokens.values import parse_value
from tests.support import run_cli, write_jsonl

LEFT, RIGHT, WIDE = [0, 0, 10, 10], [20, 0, 30, 10], [0, 0, 20, 10]


@pytest.mark.parametrize(
    ("metric", "prediction", "references", "options", "expected"),
    [
        ("accuracy", " Yes.", ["no", "yes"], [], 1),
        ("accuracy", "the dog", ["dog"], [], 1),
        ("accuracy", "the dog", ["dog"], ["dog", "cat"], 0),
        ("accuracy", "Not  sure!", ["not sure"], ["yes", "not sure"], 1),
        ("accuracy", "-1", ["1"], ["1", "-1"], 0),
        ("accuracy", "", ["?"], [], 0),
        ("accuracy", 2.0, ["2"], [], 1),
        ("accuracy", [9, 0, 20, 9], [LEFT], [RIGHT, LEFT], 1),
        ("accuracy", [9, 0, 25, 9], [LEFT], [LEFT, RIGHT], 0),
        ("accuracy", [11, 0, 19, 9], [LEFT], [LEFT, RIGHT], 0),
        ("accuracy", "left", [LEFT], [LEFT, RIGHT], 0),
        ("rouge_l", "The dogs were running", ["cat", "a dog runs"], [], 2 * (2 / 4) * (2 / 3) / (2 / 4 + 2 / 3)),
        ("rouge_l", "b a", ["a b"], [], 0.5),
        ("rouge_l", "", ["a"], [], 0),
        ("box_accuracy", WIDE, [LEFT], [], 1),
        ("box_accuracy", [0, 0, 20.1, 10], [LEFT], [], 0),
        ("box_accuracy", "here", [LEFT], [], 0),
        ("box_f1", [LEFT, LEFT, RIGHT], [[LEFT, RIGHT]], [], 0.8),
        ("box_f1", [WIDE, LEFT], [[LEFT, [10, 0, 20, 10]]], [], 1),
        ("box_f1", [], [[]], [], 1),
        ("box_f1", [], [[LEFT]], [], 0),
        ("box_f1", LEFT, [[]], [], 0),
        ("box_f1", "a dog", [[]], [], 0),
    ],
)
def test_one_prediction(metric, prediction, references, options, expected):
    values = [list(map(parse_value, values)) for values in (references, options)]
    assert METRICS[metric].score(parse_value(prediction), *values) == pytest.approx(expected)


def test_rouge_l_is_the_librarys():
    words, draw = (
        ["The", "dogs", "was", "running,", "ran", "3.5m", "café", "it's", "skies", "sky", "_"],
        random.Random(0),
    )
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    for _ in range(200):
        a, b = (" ".join(draw.choices(words, k=draw.randrange(9))) for _ in range(2))
        assert METRICS["rouge_l"].score(parse_value(a), [parse_value(b)], []) == scorer.score(b, a)["rougeL"].fmeasure


def lines(task, right_by_instruction, rows=4, **extra):
    return [
        {
            "task": task,
            "id": row,
            "instruction": index,
            "prediction": "yes" if row < right else "no",
            "references": ["yes"],
        }
        | extra
        for index, right in enumerate(right_by_instruction)
        for row in range(rows)
    ]


def test_tasks_aggregates_and_sensitivity(tmp_path, capsys):
    predictions = [
        *lines("visual_nli", [1, 2, 3], options=["yes", "no"], ranked="yes"),
        *lines("never", [0, 0], metric="accuracy"),
        *lines("single", [4], metric="rouge_l"),
        *lines("task005_text", [1]),
    ]
    path = write_jsonl(tmp_path / "p.jsonl", predictions)
    scores = json.loads(run_cli(capsys, "score", path, "--json")[1])
    task = scores["tasks"]["visual_nli"]
    summary = {
        "metric": "accuracy",
        "decode": "free",
        "per_instruction": [25, 50, 75],
        "max": 75,
        "mean": 50,
        "std": 25,
    }
    assert task.items() >= summary.items()
    assert task["agreement"] == pytest.approx(100 * (1 + 1 / 3 + 1 / 3 + 1) / 4)
    assert [(other["decode"], other["mean"]) for other in task["others"]] == [("rank", 100)]
    assert scores["tasks"]["single"]["std"] is None
    assert (scores["aggregate"], scores["text_aggregate"], scores["sensitivity"]) == (50, 25, (50 + 0) / 2)
    assert scores["aggregate_max"] == pytest.approx(175 / 3)
    random.Random(0).shuffle(predictions)
    assert score_file(write_jsonl(path, predictions)) == scores
    assert "visual_nli" in run_cli(capsys, "score", path)[1]


def test_the_interval_is_the_binomials(tmp_path):
    scores = score_file(write_jsonl(tmp_path / "p.jsonl", lines("t", [200], rows=400, metric="accuracy")))
    assert scores["tasks"]["t"]["interval"] == pytest.approx([50 - 1.96 * 2.5, 50 + 1.96 * 2.5], abs=0.7)


def test_commonsense_vqa_has_two_metrics(tmp_path):
    task = score_file(write_jsonl(tmp_path / "p.jsonl", lines("commonsense_VQA", [4], prediction="yes sir")))["tasks"][
        "commonsense_VQA"
    ]
    assert [(result["metric"], round(result["mean"], 1)) for result in (task, *task["others"])] == [
        ("rouge_l", 66.7),
        ("accuracy", 0),
    ]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (None, ": the task t has no line for id '3' under instruction 1"),
        ({"id": 2}, ":8: a second line for id 2, instruction 1"),
        ({"prediction": None, "predictoin": "a"}, ":8: the line has no 'prediction'; is it misspelt as 'predictoin'"),
        ({"instruction": "Is it?"}, ":8: instruction is the template's index"),
        ({"metric": "accuracy"}, ":8: its metric, .* differs from that at .*:1"),
        ({"metric": "bleu"}, ":8: metric is one of"),
        ({"references": []}, ":8: references is empty"),
        ({"references": LEFT, "prediction": LEFT}, r":8: references is a list of right answers, so one box is \[\["),
    ],
)
def test_a_file_that_would_give_a_wrong_score_is_refused(last, message, tmp_path):
    *good, final = lines("t", [1, 2])
    with pytest.raises(UserError, match=f"p.jsonl{message}"):
        score_file(write_jsonl(tmp_path / "p.jsonl", good + ([final | last] if last else [])))
