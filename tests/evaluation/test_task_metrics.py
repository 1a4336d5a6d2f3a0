"""A metric is one new file, and may score a whole task."""

import random
import sys

import numpy as np
import pytest

import mi_fast.metrics
from mi_fast.metrics.accuracy import accuracy
from mi_fast.metrics.metric import Metric, OverTask
from mi_fast.metrics.registry import METRICS, find_metrics
from tests.evaluation.helpers import score_file
from tests.support import write_jsonl


def class_counts(rows):
    """For each class that occurs: whether the row is a hit of it, a guess of it, and truly of it."""
    classes = sorted({row.prediction.text for row in rows} | {row.references[0].text for row in rows})
    guessed = np.array([[row.prediction.text == name for name in classes] for row in rows])
    right = np.array([[row.references[0].text == name for name in classes] for row in rows])
    return np.concatenate([guessed & right, guessed, right], axis=1)


def weighted_f1(means):
    hits, guessed, right = np.split(means, 3, axis=1)
    f1 = 2 * hits / np.maximum(guessed + right, 1e-12)
    return (f1 * right).sum(axis=1)


WEIGHTED_F1 = Metric(
    name="my_f1",
    title="weighted F1",
    outputs=("text",),
    score=accuracy,
    over_task=OverTask(measure=class_counts, combine=weighted_f1),
)


def plain_weighted_f1(pairs):
    total = 0
    for name in {right for _, right in pairs}:
        hits = sum(guess == right == name for guess, right in pairs)
        guesses = sum(guess == name for guess, _ in pairs)
        support = sum(right == name for _, right in pairs)
        total += support * 2 * hits / (guesses + support)
    return 100 * total / len(pairs)


def lines_of(*pairs_by_instruction):
    return [
        {"task": "t", "id": row, "instruction": number, "prediction": guess, "references": [right]}
        | {"metric": "my_f1"}
        for number, pairs in enumerate(pairs_by_instruction)
        for row, (guess, right) in enumerate(pairs)
    ]


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(METRICS, WEIGHTED_F1.name, WEIGHTED_F1)


@pytest.mark.usefixtures("registered")
def test_a_task_is_scored_as_a_whole_under_each_instruction(tmp_path):
    always_cat = list(zip(["cat"] * 4, ["cat", "cat", "cat", "dog"]))
    with_a_stray = list(zip(["cat", "cat", "owl", "dog"], ["cat", "cat", "cat", "dog"]))
    lines = lines_of(always_cat, with_a_stray)
    scores = score_file(write_jsonl(tmp_path / "p.jsonl", lines))

    wanted = [75 * 6 / 7, 75 * 4 / 5 + 25]  # Accuracy is 75 under both.
    assert scores["tasks"]["t"]["per_instruction"] == pytest.approx(wanted)
    assert scores["aggregate"] == pytest.approx(np.mean(wanted))
    assert scores["sensitivity"] == pytest.approx(100 * np.std(wanted, ddof=1) / np.mean(wanted))
    random.Random(0).shuffle(lines)
    assert score_file(write_jsonl(tmp_path / "p.jsonl", lines)) == scores


@pytest.mark.usefixtures("registered")
def test_its_interval_is_that_of_a_plain_bootstrap(tmp_path):
    pairs = [("cat", "cat")] * 100 + [("cat", "dog")] * 70 + [("dog", "dog")] * 10 + [("owl", "owl")] * 20
    draws = random.Random(0)
    resampled = [plain_weighted_f1(draws.choices(pairs, k=len(pairs))) for _ in range(2000)]

    # With the same answers twice, the interval is as wide as with one instruction only if both meet the same samples.
    task = score_file(write_jsonl(tmp_path / "p.jsonl", lines_of(pairs, pairs)))["tasks"]["t"]
    assert task["mean"] == pytest.approx(plain_weighted_f1(pairs))
    assert task["interval"] == pytest.approx(np.percentile(resampled, [2.5, 97.5]), abs=1.2)


NEW_FILE = """
from mi_fast.metrics.metric import Metric

MINE = Metric(name={name!r}, title="mine", outputs=("text",), score=lambda prediction, references, options: 1)
"""


@pytest.fixture
def add_file(tmp_path, monkeypatch):
    """Adds a file to the package of metrics, with a metric of the given name."""
    monkeypatch.setattr(mi_fast.metrics, "__path__", [*mi_fast.metrics.__path__, str(tmp_path)])
    yield lambda name: (tmp_path / "added.py").write_text(NEW_FILE.format(name=name))
    sys.modules.pop("mi_fast.metrics.added", None)


def test_a_new_file_is_all_that_a_metric_needs(add_file):
    add_file("mine")
    assert list(find_metrics()) == [*METRICS, "mine"]


def test_a_second_metric_of_one_name_is_refused(add_file):
    add_file("accuracy")
    with pytest.raises(ValueError, match="another metric is named accuracy"):
        find_metrics()
