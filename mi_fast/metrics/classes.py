"""Scores by class, and the F1 that weighs each class by its rows. Both are as in scikit-learn."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from mi_fast.metrics.accuracy import accuracy, meant_options
from mi_fast.metrics.metric import AnsweredRow, Metric, OverTask
from mi_fast.metrics.text import normalised
from mi_fast.schema.scores import ClassScore
from mi_fast.schema.values import Value

if TYPE_CHECKING:
    from numpy import ndarray

_NO_ROWS = 1e-12


class Labels(NamedTuple):
    right: str
    answered: str | None  # None for an answer that is no single option.


def _class_of(value: Value, options: Sequence[Value]) -> str | None:
    if not options:
        return normalised(value.text)
    meant = meant_options(value, options)
    return meant[0].text if len(meant) == 1 else None


def labels(row: AnsweredRow) -> Labels:
    """A row belongs to the class of its target, and any right answer counts as that class."""
    target = row.references[0]
    right = _class_of(target, row.options) or target.text
    if accuracy(row.prediction, row.references, row.options):
        return Labels(right, answered=right)
    return Labels(right, answered=_class_of(row.prediction, row.options))


def _share(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0


def _scores_by_class(counts: Counter[Labels], classes: Sequence[str]) -> list[ClassScore]:
    rights: Counter[str] = Counter()
    guesses: Counter[str | None] = Counter()
    for pair, count in counts.items():
        rights[pair.right] += count
        guesses[pair.answered] += count
    scores = []
    for name in classes:
        hits = counts[Labels(name, name)]
        scores.append(
            ClassScore(
                rows=rights[name],
                precision=_share(hits, guesses[name]),
                recall=_share(hits, rights[name]),
                f1=_share(2 * hits, guesses[name] + rights[name]),
            )
        )
    return scores


def class_scores(by_instruction: Sequence[Counter[Labels]], classes: Sequence[str]) -> dict[str, ClassScore]:
    """Each class's means over the instructions."""
    by_class = zip(*(_scores_by_class(counts, classes) for counts in by_instruction))
    return {
        name: ClassScore(
            rows=scores[0].rows,
            precision=fmean(score.precision for score in scores),
            recall=fmean(score.recall for score in scores),
            f1=fmean(score.f1 for score in scores),
        )
        for name, scores in zip(classes, by_class)
    }


def _measure(rows: Sequence[AnsweredRow]) -> "ndarray":
    """For each class that has rows: whether the row is of it, and whether it was answered with it, rightly or not."""
    import numpy as np

    pairs = [labels(row) for row in rows]
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(sorted({p.right for p in pairs}))}
    classes = np.arange(len(numbers))
    is_of = np.array([[numbers[pair.right]] for pair in pairs]) == classes
    is_guess = np.array([[numbers.get(pair.answered, -1)] for pair in pairs]) == classes
    return np.concatenate([is_of, is_guess, is_of & is_guess], axis=1)


def _combine(means: "ndarray") -> "ndarray":
    rights, guesses, hits = means.reshape(len(means), 3, -1).swapaxes(0, 1)
    f1 = 2 * hits / (rights + guesses).clip(min=_NO_ROWS)
    return (f1 * rights).sum(axis=1)


WEIGHTED_F1 = Metric(
    name="weighted_f1",
    title="weighted F1",
    outputs=("text",),
    score=accuracy,
    over_task=OverTask(measure=_measure, combine=_combine),
)
