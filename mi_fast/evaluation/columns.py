"""The ways in which one task is scored: by which metrics, and of which of each line's answers."""

from array import array
from collections.abc import Callable
from operator import attrgetter

import numpy as np

from mi_fast.benchmark.registry import TASKS
from mi_fast.evaluation.statistics import deviation, interval, resampled_means, resampled_over_task
from mi_fast.metrics.accuracy import ACCURACY
from mi_fast.metrics.box_map import BOX_MAP
from mi_fast.metrics.boxes import BOX_F1
from mi_fast.metrics.metric import AnsweredRow, Metric
from mi_fast.metrics.registry import METRICS
from mi_fast.runtime.errors import UserError
from mi_fast.schema.predictions import Prediction
from mi_fast.schema.rows import Row
from mi_fast.schema.scores import Baseline, MetricScore
from mi_fast.schema.values import Value

_RANK = "rank"
_WHAT_IS_NEEDED = {
    "votes": "every person's answer, as `references` with their repeats or as scoring.votes",
    "group": "scoring.group, which the rows of one sentence share",
    "candidates": "scoring.candidates and a model that can rank them, whose lines then have a `target_rank`",
}


def _lacks_input(place: str, metric: Metric) -> UserError:
    assert metric.needs
    return UserError(f"{place}: the metric {metric.name} needs {_WHAT_IS_NEEDED[metric.needs]}")


def check_has_input(row: Row) -> None:
    """Refuses, before it is answered, a row that lacks what its metric needs."""
    metric = METRICS[row.metric]
    has_votes_as_references = metric.needs == "votes" and len(row.references) > 1
    if metric.needs and getattr(row.scoring, metric.needs) in (None, ()) and not has_votes_as_references:
        raise _lacks_input(row.place, metric)


def _has_input(line: Prediction, metric: Metric) -> bool:
    match metric.needs:
        case "votes":
            return bool(line.scoring.votes) or (metric.name == line.metric and len(line.references) > 1)
        case "group":
            return line.scoring.group is not None
        case "candidates":
            return line.target_rank is not None
    return True


class Column:
    """One such way. It keeps whole answers only if its metric needs them."""

    def __init__(self, metric: Metric, decode: str, answer_of: Callable[[Prediction], Value]) -> None:
        self.metric = metric
        self.decode = _RANK if metric.needs == "candidates" else decode
        self.is_complete = True  # False once a line has lacked what the metric needs.
        self._answer_of = answer_of
        self._line_scores = array("d")
        self._answered: list[AnsweredRow] = []

    def add(self, line: Prediction) -> None:
        if not _has_input(line, self.metric):
            if self.metric.name == line.metric:
                raise _lacks_input(line.place, self.metric)
            self.is_complete = False
            return
        answer = self._answer_of(line)
        references = line.references
        if self.metric.needs == "votes" and line.scoring.votes:
            references = line.scoring.votes
        if self.metric.over_task:
            self._answered.append(
                AnsweredRow(answer, references, line.options, group=line.scoring.group, target_rank=line.target_rank)
            )
        else:
            self._line_scores.append(self.metric.score(answer, references, line.options))

    def add_as_in(self, other: "Column") -> None:
        """Takes over the line that `other` has just added, by the same metric and for the same answer."""
        if self.metric.over_task:
            self._answered.append(other._answered[-1])
        else:
            self._line_scores.append(other._line_scores[-1])

    def statistics(self, line_numbers: np.ndarray) -> list[np.ndarray]:
        """For each instruction, [rows, statistics]. A metric of single answers has one, which is the row's score.

        `line_numbers` is [rows, instructions], and counts the lines in the order in which they were added.
        """
        if self.metric.over_task is None:
            return list(np.asarray(self._line_scores)[line_numbers.T, None])
        measure = self.metric.over_task.measure
        by_instruction = [[self._answered[number] for number in numbers] for numbers in line_numbers.T.tolist()]
        return [np.asarray(measure(rows), dtype=np.float64) for rows in by_instruction]

    def resampled(self, line_numbers: np.ndarray, task: str) -> np.ndarray:
        statistics = self.statistics(line_numbers)
        if self.metric.over_task is None:
            return resampled_means(np.concatenate(statistics, axis=1), task)
        return resampled_over_task(self.metric.over_task, statistics, task)

    def summary(self, resampled: np.ndarray, baseline: Baseline | None) -> MetricScore:
        observed = resampled[0]
        return MetricScore(
            metric=self.metric.name,
            decode=self.decode,
            per_instruction=observed.tolist(),
            max=float(observed.max()),
            mean=float(observed.mean()),
            std=float(deviation(resampled)[0]) if len(observed) > 1 else None,
            interval=interval(resampled.mean(axis=1)),
            baseline=baseline,
        )


def _metrics(first: Prediction) -> list[Metric]:
    """The headline, the built-in task's others, and those that the row is made for."""
    names = [first.metric]
    if first.task in TASKS:
        names += TASKS[first.task].other_metrics
    if first.options:
        names.append(ACCURACY.name)
    if first.metric == BOX_F1.name and not first.options:
        names.append(BOX_MAP.name)
    names += [name for name, metric in METRICS.items() if metric.needs and _has_input(first, metric)]
    return [METRICS[name] for name in dict.fromkeys(names)]


def columns_for(first: Prediction) -> list[Column]:
    """For the task of that line. The headline comes first."""
    metrics = _metrics(first)
    columns = [Column(metric, first.decode, attrgetter("value")) for metric in metrics]
    if first.ranked is not None:
        unranked = [column for column in columns if column.decode != _RANK]
        columns += [Column(column.metric, _RANK, attrgetter("ranked")) for column in unranked]
    return columns


def strict_column_for(first: Prediction) -> Column | None:
    """The headline of all that the model wrote, unless that is the headline already."""
    if first.answer_rule == "strict":
        return None
    return Column(METRICS[first.metric], first.decode, attrgetter("written"))
