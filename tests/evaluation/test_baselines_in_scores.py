"""Scores that cannot mislead: blind baselines, a Sensitivity that means nothing, and parts of a task."""

import pytest

from tests.evaluation.helpers import score_file
from tests.support import run_cli, write_jsonl

RIGHT = "yyyyyynnnn"


def lines(task, *answers_by_instruction, **extra):
    return [
        {"task": task, "id": row, "instruction": number, "prediction": answer, "references": [right]}
        | {"options": ["n", "y"], **extra}
        for number, answers in enumerate(answers_by_instruction)
        for row, (answer, right) in enumerate(zip(answers, RIGHT))
    ]


ALWAYS = lines("always", "y" * 10, "y" * 10)
WRONG = lines("wrong", "nnnnnnyyyy", "nnnnnnyyyy")
GOOD = lines("good", RIGHT, "nnyyyynnnn")


def test_sensitivity_is_also_given_over_the_tasks_above_their_baselines(tmp_path):
    scores = score_file(write_jsonl(tmp_path / "p.jsonl", ALWAYS + GOOD))
    good = scores["tasks"]["good"]
    assert good["baseline"] == {"name": "commonest answer", "score": 60}
    assert [task["blind"] for task in scores["tasks"].values()] == ["one answer", None]
    assert scores["sensitivity"] == pytest.approx(good["sensitivity"] / 2)
    assert (scores["sensitivity_above_baseline"], scores["tasks_above_baseline"]) == (good["sensitivity"], ["good"])
    assert (scores["baseline_aggregate"], scores["sensitivity_is_meaningless"]) == (60, False)


def test_the_papers_sensitivity_stays_and_is_marked(tmp_path, capsys):
    path = write_jsonl(tmp_path / "mine.jsonl", ALWAYS + WRONG)
    scores = score_file(path)
    assert (scores["sensitivity"], scores["sensitivity_is_meaningless"]) == (0, True)
    assert (scores["sensitivity_above_baseline"], scores["tasks"]["wrong"]["blind"]) == (None, "not above the baseline")
    _, tables, notices = run_cli(capsys, "score", path, "--classes")
    assert all(words in tables for words in ("mine.jsonl", "0.00 (meaningless)", "60.00 (commonest answer)", "recall"))
    assert "one answer: always" in notices
    assert "blind baseline: wrong" in notices


@pytest.mark.parametrize(
    ("counts", "coverage"),
    [
        ({}, "unknown"),
        ({"rows_expected": 10}, "whole"),
        ({"rows_expected": 990}, "part"),
        ({"rows_in_data": 11}, "part"),
    ],
)
def test_a_part_of_a_task_does_not_pass_for_the_whole(counts, coverage, tmp_path):
    assert (
        score_file(write_jsonl(tmp_path / "p.jsonl", lines("t", RIGHT, **counts)))["tasks"]["t"]["coverage"] == coverage
    )
