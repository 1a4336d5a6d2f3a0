"""Scores a predictions file."""

from array import array
from itertools import combinations
from pathlib import Path

import numpy as np

from mi_fast.benchmark.registry import TASKS
from mi_fast.evaluation.box_frames import BoxFrames
from mi_fast.evaluation.predictions import outline_tasks, read_predictions
from mi_fast.evaluation.statistics import aggregates, deviation, interval, resampled_means, resampled_over_task
from mi_fast.metrics.accuracy import same_answer
from mi_fast.metrics.metric import AnsweredRow
from mi_fast.metrics.registry import METRICS, METRICS_VERSION, default_metric
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.predictions import Prediction
from mi_fast.schema.scores import MetricScore, Scores, TaskScore
from mi_fast.schema.values import Value


def agreement(answers: list[Value], options: tuple[Value, ...]) -> float:
    """The share of pairs of a row's answers that agree."""
    pairs = list(combinations(answers, 2))
    return sum(a == b or same_answer(a, b, options) for a, b in pairs) / len(pairs)


class _Column:
    """One of the ways in which a task is scored. It keeps whole answers only if its metric needs them."""

    def __init__(self, metric: str, decode: str) -> None:
        self._metric = METRICS[metric]
        self._decode = decode
        self._line_scores = array("d")
        self._answered: list[AnsweredRow] = []

    def add(self, line: Prediction) -> None:
        answer = line.value
        if self._decode != line.decode and line.ranked is not None:
            answer = line.ranked
        if self._metric.over_task:
            self._answered.append(AnsweredRow(answer, line.references, line.options))
        else:
            self._line_scores.append(self._metric.score(answer, line.references, line.options))

    def resampled(self, line_numbers: np.ndarray, task: str) -> np.ndarray:
        """`line_numbers` is [rows, instructions], and counts the lines in the order in which they were added."""
        if self._metric.over_task is None:
            return resampled_means(np.asarray(self._line_scores)[line_numbers], task)
        by_instruction = [[self._answered[number] for number in numbers] for numbers in line_numbers.T.tolist()]
        return resampled_over_task(self._metric.over_task, by_instruction, task)

    def summary(self, resampled: np.ndarray) -> MetricScore:
        observed = resampled[0]
        return MetricScore(
            metric=self._metric.name,
            decode=self._decode,
            per_instruction=observed.tolist(),
            max=float(observed.max()),
            mean=float(observed.mean()),
            std=float(deviation(resampled)[0]) if len(observed) > 1 else None,
            interval=interval(resampled.mean(axis=1)),
        )


def _columns(first: Prediction) -> list[_Column]:
    """The headline comes first."""
    metrics = [first.metric]
    if first.task in TASKS:
        metrics += TASKS[first.task].other_metrics
    if first.options:
        metrics.append(default_metric(None, has_options=True))
    decodes = [first.decode] if first.ranked is None else [first.decode, "rank"]
    distinct = dict.fromkeys((metric, decode) for decode in decodes for metric in metrics)
    return [_Column(metric, decode) for metric, decode in distinct]


class _Cells:
    """Sees to it that a task has exactly one line for each cell, which is one row under one instruction."""

    def __init__(self, task: str, instructions: int) -> None:
        self._task = task
        self._instructions = instructions
        self._row_numbers: dict[str, int] = {}
        self._is_filled = bytearray()
        self._cell_of_line = array("q")

    def add(self, line: Prediction) -> None:
        if line.row not in self._row_numbers:
            self._row_numbers[line.row] = len(self._row_numbers)
            self._is_filled.extend(bytes(self._instructions))
        cell = self._row_numbers[line.row] * self._instructions + line.instruction
        if self._is_filled[cell]:
            raise UserError(f"{line.place}: a second line for id {brief(line.id)}, instruction {line.instruction}")
        self._is_filled[cell] = True
        self._cell_of_line.append(cell)

    def line_numbers(self, path: Path) -> np.ndarray:
        """[rows, instructions]: which of the added lines is in each cell."""
        gap = self._is_filled.find(0)
        if gap >= 0:
            row, instruction = divmod(gap, self._instructions)
            row_id = list(self._row_numbers)[row].rpartition("/")[0]
            raise UserError(
                f"{path}: the task {self._task} has no line for id {brief(row_id)} "
                f"under instruction {instruction} (they count from 0), so its instructions cannot be compared"
            )
        return np.argsort(self._cell_of_line).reshape(-1, self._instructions)


class _Task:
    """Collects a task's lines, which may come in any order."""

    def __init__(self, first: Prediction, instructions: int) -> None:
        self.is_text = True
        self._first = first
        self._instructions = instructions
        self._columns = _columns(first)
        self._cells = _Cells(first.task, instructions)
        self._box_frames = BoxFrames()
        self._truncated = 0
        self._without_box = 0
        self._agreement_sum = 0.0
        self._answers_so_far: dict[str, list[Value]] = {}  # Of the rows that still lack a line.

    def add(self, line: Prediction) -> None:
        self._check_is_like_the_first(line)
        self._cells.add(line)
        for column in self._columns:
            column.add(line)
        self._add_to_agreement(line)
        self._box_frames.add(line)
        if not line.is_text_task:
            self.is_text = False
        if line.is_truncated:
            self._truncated += 1
        asks_for_box = all(right.kind in BOX_OUTPUTS and right.boxes for right in line.references)
        if asks_for_box and line.value.kind == "text":
            self._without_box += 1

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

    def _add_to_agreement(self, line: Prediction) -> None:
        if self._instructions == 1:
            return
        answers = self._answers_so_far.setdefault(line.row, [])
        answers.append(line.value)
        if len(answers) == self._instructions:
            self._agreement_sum += agreement(answers, line.options)
            del self._answers_so_far[line.row]

    def finish(self, path: Path) -> tuple[TaskScore, np.ndarray]:
        """The task's entry in scores.json, and the resampled scores of its headline."""
        self._box_frames.check()
        line_numbers = self._cells.line_numbers(path)
        rows = len(line_numbers)
        resampled = [column.resampled(line_numbers, self._first.task) for column in self._columns]
        headline, *others = [column.summary(own) for column, own in zip(self._columns, resampled)]
        score = TaskScore(
            **vars(headline),
            rows=rows,
            agreement=100 * self._agreement_sum / rows if self._instructions > 1 else None,
            truncated=self._truncated,
            without_box=self._without_box,
            others=others,
        )
        return score, resampled[0]


def _read_tasks(path: Path) -> dict[str, _Task]:
    outlines = outline_tasks(path)
    tasks: dict[str, _Task] = {}
    for line in read_predictions(path, outlines):
        if line.task not in tasks:
            tasks[line.task] = _Task(line, outlines[line.task].instructions)
        tasks[line.task].add(line)
    if not tasks:
        raise UserError(f"{path}: has no predictions")
    return tasks


def score_file(path: Path) -> Scores:
    task_scores = {}
    multimodal = []
    text = {}
    for name, task in sorted(_read_tasks(path).items()):
        task_scores[name], resampled = task.finish(path)
        if task.is_text:
            text[name] = resampled
        else:
            multimodal.append(resampled)

    estimates = aggregates(multimodal, list(text.values()))
    values = {name: estimate.value for name, estimate in estimates.items()}
    return Scores(
        metrics_version=METRICS_VERSION,
        aggregate=values.get("aggregate"),
        aggregate_max=values.get("aggregate_max"),
        sensitivity=values.get("sensitivity"),
        text_aggregate=values.get("text_aggregate"),
        intervals={name: estimate.interval for name, estimate in estimates.items()},
        text_tasks=list(text),
        tasks=task_scores,
    )
