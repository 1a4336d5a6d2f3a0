"""`compare`: paired differences, and how often it calls equal models different."""

import json
import random

import numpy as np
import pytest

from mi_fast.evaluation.paired_test import Swaps, score_difference, sensitivity_difference, task_samples
from mi_fast.metrics.metric import only_statistic
from tests.evaluation.helpers import score_file
from tests.support import run_cli, write_jsonl

FLAT = np.zeros(5)
SLOPED = np.linspace(-0.4, 0.4, 5)
TRIALS = 600


def simulate(photos, rows_per_photo, lift_of_a, lift_of_b, *, tasks=1, heeds_photos=True, trials=TRIALS):
    """Differences of the aggregate and of Sensitivity. A lift is by how much each instruction helps a model.

    Rows are hard for both models alike, and each model has its own luck with each photo, in all tasks.
    """
    rng = np.random.default_rng(0)
    photo_of_row = np.repeat(np.arange(photos), rows_per_photo)
    rows = len(photo_of_row)
    clusters = photo_of_row if heeds_photos else np.arange(rows)
    swaps = Swaps(rows, count=199)

    def answers(ease, lift):
        luck = rng.normal(size=photos)[photo_of_row]
        is_right = ease + luck + lift[:, None] + rng.normal(size=(tasks, len(lift), rows)) > 0
        return is_right[..., None].astype(float)

    found = []
    for _ in range(trials):
        ease = rng.normal(size=(tasks, 1, rows))
        samples = [
            task_samples(a, b, combine=only_statistic, clusters=clusters, swaps=swaps)
            for a, b in zip(answers(ease, lift_of_a), answers(ease, lift_of_b))
        ]
        found.append((score_difference(samples), sensitivity_difference(samples)))
    return zip(*found)


def share_called_different(differences):
    return np.mean([difference.p <= 0.05 for difference in differences])


@pytest.mark.parametrize(
    ("photos", "rows_per_photo", "tasks", "lift"), [(200, 1, 1, FLAT), (20, 6, 1, SLOPED), (15, 2, 3, FLAT)]
)
def test_equal_models_differ_about_once_in_twenty(photos, rows_per_photo, tasks, lift):
    for differences in simulate(photos, rows_per_photo, lift, lift, tasks=tasks):
        assert 0.025 <= share_called_different(differences) <= 0.075  # 2.8 standard errors.


def test_that_would_not_hold_if_photos_were_ignored():
    aggregates, _ = simulate(20, 6, FLAT, FLAT, heeds_photos=False, trials=200)
    assert share_called_different(aggregates) > 0.2


def test_a_small_task_errs_on_the_side_of_caution():
    for differences in simulate(7, 1, FLAT, FLAT):
        assert share_called_different(differences) <= 0.05


def test_models_that_favour_opposite_instructions_are_equally_steady():
    _, sensitivities = simulate(200, 1, SLOPED, -SLOPED)
    assert share_called_different(sensitivities) <= 0.075


def test_real_differences_are_found_and_lie_in_the_intervals():
    for differences in simulate(400, 1, SLOPED, FLAT + 0.5, trials=200):
        truth = np.mean([found.difference for found in differences])
        assert share_called_different(differences) > 0.9
        assert np.mean([found.interval[0] <= truth <= found.interval[1] for found in differences]) > 0.9


def lines(right_by_instruction, rows=40, task="t", **extra):
    truths = ["yes", "no"]
    return [
        {"task": task, "id": row, "instruction": number, "prediction": truths[(row + (row >= right)) % 2]}
        | {"references": [truths[row % 2]], "options": truths, **extra}
        for number, right in enumerate(right_by_instruction)
        for row in range(rows)
    ]


@pytest.fixture
def compared(tmp_path, capsys):
    def run(a, b, *flags):
        return run_cli(
            capsys, "compare", write_jsonl(tmp_path / "a.jsonl", a), write_jsonl(tmp_path / "b.jsonl", b), *flags
        )

    return run


def test_differences_are_b_minus_a_in_any_order_of_lines(compared):
    a, b = lines([22, 30]) + lines([40], task="u"), lines([38, 38]) + lines([40], task="u")
    _, output, _ = compared(a, b, "--json")
    found = json.loads(output)
    task = found["tasks"]["t"]
    assert (task["a"], task["b"], task["difference"], found["aggregate"]["difference"]) == (65, 95, 30, 15)
    assert task["p"] < 0.001
    assert 0 < task["interval"][0] < 30 < task["interval"][1]
    assert found["sensitivity"]["difference"] == pytest.approx(-100 * np.std([55, 75], ddof=1) / 65)
    assert (found["tasks"]["u"]["p"], found["tasks"]["u"]["sensitivity"]) == (1, None)
    random.Random(0).shuffle(b)
    assert compared(a, b, "--json")[1] == output
    assert all(words in compared(a, b)[1] for words in ("A: a.jsonl", "+30.00", "50.00 (chance)"))


@pytest.mark.parametrize("shared", [{"image": "one.png"}, {"scoring": {"group": "one"}}])
def test_rows_on_one_photo_or_of_one_group_prove_nothing(shared, compared):
    task = json.loads(compared(lines([0], **shared), lines([40], **shared), "--json")[1])["tasks"]["t"]
    assert (task["difference"], task["clusters"], task["p"]) == (100, 1, 1)
    assert task["interval"][0] < 0


@pytest.mark.parametrize("metric", ["weighted_f1", "cider", "consistency"])
def test_a_metric_of_a_whole_task_is_compared_as_it_is_scored(metric, compared, tmp_path):
    a, b = (
        [line | {"scoring": {"group": line["id"] // 2}} for line in lines(rights, metric=metric)]
        for rights in ([9, 15], [33, 40])
    )
    task = json.loads(compared(a, b, "--json")[1])["tasks"]["t"]
    scores = [score_file(tmp_path / name)["aggregate"] for name in ("a.jsonl", "b.jsonl")]
    assert [task["a"], task["b"]] == pytest.approx(scores)
    assert task["p"] < 0.01


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lines([9], task="u"), "only A has 1 task ('t'), and only B has 1 task ('u')"),
        (lines([9], rows=38), "in the task t, only A has 2 ids ('38', '39')"),
        (lines([9, 9]), "in the task t, A has 1 instruction and B has 2"),
        (lines([9], metric="rouge_l"), "A is scored by accuracy and B by rouge_l"),
        (lines([9], references=["yes"]), "id 1 has other references or options at"),
    ],
)
def test_evaluations_of_different_rows_are_refused(other, message, compared):
    status, _, error = compared(lines([9]), other)
    assert status == 1
    assert "are not evaluations of the same rows" in error
    assert message in error
