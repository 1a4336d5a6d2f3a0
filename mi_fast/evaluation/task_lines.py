"""The lines of one task, gathered and scored."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mi_fast.evaluation.answer_counts import AnswerCounts
from mi_fast.evaluation.box_frames import BoxFrames
from mi_fast.evaluation.cells import Cells
from mi_fast.evaluation.columns import Column, columns_for, strict_column_for
from mi_fast.evaluation.predictions import Lines, outline_tasks, parse_lines
from mi_fast.evaluation.statistics import relative_spread
from mi_fast.metrics.baselines import BlindRow, best_baseline, blind_baselines
from mi_fast.metrics.metric import Metric
from mi_fast.runtime.errors import UserError
from mi_fast.schema.predictions import Prediction
from mi_fast.schema.scores import Baseline, Blindness, Coverage, MetricScore, TaskScore

_ROUNDING = 1e-9


def is_above(score: float, baseline: float) -> bool:
    return score > baseline + _ROUNDING


class ScoredTask(NamedTuple):
    """A task's entry in scores.json, and its headline's resampled scores under its own rule and the strict one."""

    score: TaskScore
    resampled: np.ndarray
    strictly_resampled: np.ndarray
    is_text: bool


class TaskLines:
    """Collects a task's lines, which may come in any order."""

    def __init__(self, first: Prediction, instructions: int) -> None:
        self.instructions = instructions
        self.rows: dict[str, Prediction] = {}  # One line of each, for what it says of its row.
        self._is_text = True
        self._first = first
        self._columns = columns_for(first)
        self._strict = strict_column_for(first)
        self._cells = Cells(first.task, instructions)
        self._counts = AnswerCounts(first, instructions)
        self._box_frames = BoxFrames()

    @property
    def headline(self) -> Column:
        return self._columns[0]

    def add(self, line: Prediction) -> None:
        self._check_is_like_the_first(line)
        if line.options == self._first.options:  # Rows often share thousands of options, which are then kept once.
            line = line._replace(options=self._first.options)
        self._cells.add(line)
        if line.instruction == 0:
            self.rows[line.row] = line._replace(prompt=None)
        for column in self._columns:
            column.add(line)
        if self._strict and line.written == line.value:
            self._strict.add_as_in(self.headline)
        elif self._strict:
            self._strict.add(line)
        self._counts.add(line)
        self._box_frames.add(line)
        if not line.is_text_task:
            self._is_text = False

    def _check_is_like_the_first(self, line: Prediction) -> None:
        first = self._first
        if line.metric != first.metric:
            cause = "" if line.names_metric else ", which follows from its references and options,"
            raise UserError(
                f"{line.place}: its metric, {line.metric}{cause} differs from that at {first.place}, {first.metric}; "
                "give such lines a task of their own"
            )
        if line.decode != first.decode or (line.ranked is None) != (first.ranked is None):
            raise UserError(f"{line.place}: its decode or use of `ranked` differs from that at {first.place}")
        if line.answer_rule != first.answer_rule:
            raise UserError(f"{line.place}: its answer_rule differs from that at {first.place}")

    def check(self, path: Path) -> None:
        """What only all the lines together can show."""
        self._box_frames.check()
        self._cells.check_are_filled(path)

    def headline_statistics(self, rows: list[str]) -> list[np.ndarray]:
        return self.headline.statistics(self._cells.line_numbers(rows))

    def _stated_count(self, key: str) -> int | None:
        return max(filter(None, (getattr(line, key) for line in self.rows.values())), default=None)

    def _coverage(self) -> Coverage:
        expected = self._stated_count("rows_expected")
        if len(self.rows) < max(expected or 0, self._stated_count("rows_in_data") or 0):
            return "part"
        return "whole" if len(self.rows) == expected else "unknown"

    def _blindness(self, headline: MetricScore) -> Blindness | None:
        if self._counts.gives_one_answer and len(self.rows) > 1 and self.headline.metric.needs != "candidates":
            return "one answer"
        if headline.baseline and not is_above(headline.mean, headline.baseline.score):
            return "not above the baseline"
        return None

    def scored(self) -> ScoredTask:
        keys = sorted(self.rows)  # So that the order of the lines has no effect.
        line_numbers = self._cells.line_numbers(keys)
        blind_rows = [_blind_row(self.rows[key]) for key in keys]

        @cache
        def baseline(metric: Metric) -> Baseline | None:
            if scores := blind_baselines(metric, blind_rows):
                name, score = best_baseline(scores)
                return Baseline(name=name, score=score)
            return None

        def measured(column: Column) -> tuple[MetricScore, np.ndarray]:
            resampled = column.resampled(line_numbers, self._first.task)
            return column.summary(resampled, baseline(column.metric)), resampled

        headline, resampled = measured(self.headline)
        strict, strictly_resampled = measured(self._strict) if self._strict else (None, resampled)
        score = TaskScore(
            **vars(headline),
            rows=len(keys),
            rows_in_data=self._stated_count("rows_in_data"),
            rows_expected=self._stated_count("rows_expected"),
            coverage=self._coverage(),
            sensitivity=float(relative_spread(resampled)[0]) if self.instructions > 1 else None,
            blind=self._blindness(headline),
            agreement=self._counts.agreement(len(keys)),
            truncated=self._counts.truncated,
            without_box=self._counts.without_box,
            unmatched=self._counts.unmatched,
            answer_rule=self._first.answer_rule,
            strict=strict,
            others=[measured(column)[0] for column in self._columns[1:] if column.is_complete],
            classes=self._counts.classes(),
        )
        return ScoredTask(score, resampled, strictly_resampled, is_text=self._is_text)


def _blind_row(line: Prediction) -> BlindRow:
    return BlindRow(line.references, line.options, group=line.scoring.group, votes=line.scoring.votes)


def read_tasks(lines: Lines) -> dict[str, TaskLines]:
    """Checked, and in the order of their names."""
    outlines = outline_tasks(lines)
    tasks: dict[str, TaskLines] = {}
    for line in parse_lines(lines, outlines):
        if line.task not in tasks:
            tasks[line.task] = TaskLines(line, outlines[line.task].instructions)
        tasks[line.task].add(line)
    if not tasks:
        raise UserError(f"{lines.path}: has no predictions")
    tasks = dict(sorted(tasks.items()))
    for task in tasks.values():
        task.check(lines.path)
    return tasks
