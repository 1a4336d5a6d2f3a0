"""Blind baselines find each shortcut that is planted, and none where there is none."""

from random import Random

import numpy as np
import pytest

from mi_fast.metrics.baselines import BlindRow, best_baseline, blind_answers, blind_baselines
from mi_fast.metrics.metric import Metric, OverTask
from mi_fast.metrics.registry import METRICS
from mi_fast.schema.values import parse_value


def row(target, options=()):
    return BlindRow([parse_value(target)], [parse_value(option) for option in options])


def baselines(rows, metric="accuracy"):
    return blind_baselines(METRICS[metric], rows)


def test_fixed_options():
    options = ["cat", "horse", "ox", "dog"]
    found = baselines([row(target, options) for target in ["horse"] * 5 + ["ox"] * 3 + ["dog"] * 2])
    assert found == pytest.approx(
        {
            "chance": 25,
            "commonest answer": 50,
            "commonest position": 50,
            "last option": 20,
            "longest option": 50,
            "shortest option": 30,
        }
    )
    assert best_baseline(found) == ("commonest answer", 50)


def test_options_that_never_recur_do_not_give_their_row_away():
    rng = Random(0)
    rows = []
    for index in range(400):
        options = [f"caption {index:03d} {letter}" for letter in "abcd"]
        rows.append(row(rng.choice(options), options))
    assert all(20 < score < 31 for score in baselines(rows).values())


def test_a_lean_to_no_is_found_across_its_wordings():
    rows = []
    for yes, no in [("yes", "no"), ("true", "false")]:
        rows += [row(no, [yes, no])] * 7 + [row(yes, [yes, no])] * 3
    assert baselines(rows)["commonest answer"] == pytest.approx(70)


def test_box_size():
    rows = [row([0, 0, 50 + n, 50], [[0, 0, 50 + n, 50], [60, 60, 70, 70]][:: n % 2 * 2 - 1]) for n in range(10)]
    found = baselines(rows)
    assert (found["largest box"], found["smallest box"], found["commonest position"]) == (100, 0, 50)
    assert blind_answers(rows)["largest box"] == [each.references[0] for each in rows]


def test_open_answers_and_boxes():
    assert baselines([row("no"), row("no"), row("no way"), row("two")], "rouge_l") == pytest.approx(
        {"commonest answer": 100 * (1 + 1 + 2 / 3) / 4}
    )
    boxes = [[200, 200, 220, 220], [0, 0, 100, 100], [2, 2, 99, 99], [4, 1, 98, 103]]
    assert baselines([row(box) for box in boxes], "box_accuracy") == {"commonest answer": 25, "median box": 75}
    assert baselines([]) == {}


def test_chance_is_exact_among_many_options():
    options = [f"class {index}" for index in range(500)]
    assert baselines([row("class 7", options), row("class 400", options)])["chance"] == pytest.approx(0.2)


def test_a_metric_over_the_whole_task_is_used_as_such():
    squared = OverTask(
        measure=lambda rows: np.array([[each.prediction in each.references] for each in rows], float),
        combine=lambda means: means[:, 0] ** 2,
    )
    metric = Metric(name="squared", title="", outputs=("text",), score=METRICS["accuracy"].score, over_task=squared)
    assert blind_baselines(metric, [row("a"), row("a"), row("b"), row("c")]) == {"commonest answer": 25}
