"""Scores a predictions file."""

import re
from array import array
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mi_fast.benchmark.registry import TASKS, is_text_task
from mi_fast.evaluation.box_frames import BoxFrames
from mi_fast.evaluation.predictions import Prediction, outline_tasks, read_predictions
from mi_fast.evaluation.statistics import aggregates, resampled, task_result
from mi_fast.metrics.accuracy import same_answer
from mi_fast.metrics.registry import METRICS, METRICS_VERSION, default_metric
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.errors import UserError, brief, counted
from mi_fast.schema.values import Value

FORMAT_VERSION = 1
_AGGREGATES = ("aggregate", "aggregate_max", "sensitivity", "text_aggregate")
_PUBLISHED_TEXT_TASK = re.compile(r"task\d{3}")  # Natural Instructions pads its numbers: task001_, task1146_.
# Counts that explain a low score, and what to say of them.
_COUNTS = {
    "truncated": "reached the length limit and scored as cut; a higher --max-tokens lets answers finish",
    "without_box": "held no box where one was asked for",
}


def agreement(answers: list[Value], options: tuple[Value, ...]) -> float:
    """The share of pairs of a row's answers that agree."""
    pairs = list(combinations(answers, 2))
    return sum(a == b or same_answer(a, b, options) for a, b in pairs) / len(pairs)


def _is_of_a_text_task(line: Prediction) -> bool:
    """`evaluate` has seen the row, and says so. Otherwise the name must tell."""
    if (stated := line.record.get("text_task")) is not None:
        return stated in (True, "true")
    has_published_name = is_text_task(line.task) and _PUBLISHED_TEXT_TASK.match(line.task) is not None
    return has_published_name and not line.record.get("image")


class _Column(NamedTuple):
    metric: str
    decode: str


def _columns(first: Prediction) -> list[_Column]:
    """The ways in which a task is scored, the headline first."""
    metrics = [first.metric]
    if first.task in TASKS:
        metrics += TASKS[first.task].other_metrics
    if first.options:
        metrics.append(default_metric(None, has_options=True))
    decodes = [first.decode] if first.ranked is None else [first.decode, "rank"]
    return list(dict.fromkeys(_Column(metric, decode) for decode in decodes for metric in metrics))


class _Task:
    """Collects a task's lines. A cell is one row under one instruction."""

    def __init__(self, first: Prediction, instructions: int) -> None:
        self.first = first
        self.instructions = instructions
        self.columns = _columns(first)
        self.is_text = True
        self._row_numbers: dict[str, int] = {}
        self._is_cell_filled = bytearray()
        self._cells = array("q")  # In the order of the lines.
        self._scores = array("d")  # For each line, one for each column.
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._box_frames = BoxFrames()
        self._agreement_sum = 0.0
        self._answers_so_far: dict[str, list[Value]] = {}

    def add(self, line: Prediction) -> None:
        self._check_is_like_the_first(line)
        self._fill_cell(line)
        for metric, decode in self.columns:
            answer = line.value if decode == line.decode or line.ranked is None else line.ranked
            self._scores.append(METRICS[metric].score(answer, line.references, line.options))
        self._add_to_agreement(line)
        self._box_frames.add(line)
        self.is_text = self.is_text and _is_of_a_text_task(line)
        self._counts["truncated"] += line.record.get("truncated") in (True, "true")
        asks_for_box = all(right.kind in ("box", "boxes") and right.boxes for right in line.references)
        self._counts["without_box"] += asks_for_box and line.value.kind == "text"

    def _check_is_like_the_first(self, line: Prediction) -> None:
        first = self.first
        if line.metric != first.metric:
            cause = "" if line.record.get("metric") else ", which follows from its references and options,"
            raise UserError(
                f"{line.place}: its metric, {line.metric}{cause} differs from that at {first.place}, {first.metric}; "
                "give such lines a task of their own"
            )
        if line.decode != first.decode or (line.ranked is None) != (first.ranked is None):
            raise UserError(f"{line.place}: its decode or use of `ranked` differs from that at {first.place}")

    def _fill_cell(self, line: Prediction) -> None:
        if line.row not in self._row_numbers:
            self._row_numbers[line.row] = len(self._row_numbers)
            self._is_cell_filled.extend(bytes(self.instructions))
        cell = self._row_numbers[line.row] * self.instructions + line.instruction
        if self._is_cell_filled[cell]:
            row_id = brief(line.record["id"])
            raise UserError(f"{line.place}: a second line for id {row_id}, instruction {line.instruction}")
        self._is_cell_filled[cell] = True
        self._cells.append(cell)

    def _add_to_agreement(self, line: Prediction) -> None:
        if self.instructions == 1:
            return
        answers = self._answers_so_far.setdefault(line.row, [])
        answers.append(line.value)
        if len(answers) == self.instructions:
            self._agreement_sum += agreement(answers, line.options)
            del self._answers_so_far[line.row]

    def table(self, path: Path) -> np.ndarray:
        """[columns, rows, instructions]"""
        self._box_frames.check()
        gap = self._is_cell_filled.find(0)
        if gap >= 0:
            row, instruction = divmod(gap, self.instructions)
            row_id = list(self._row_numbers)[row].rpartition("/")[0]
            raise UserError(
                f"{path}: the task {self.first.task} has no line for id {brief(row_id)} "
                f"under instruction {instruction} (they count from 0), so its instructions cannot be compared"
            )
        by_line = np.asarray(self._scores).reshape(-1, len(self.columns))
        by_cell = by_line[np.argsort(self._cells)]
        return by_cell.T.reshape(len(self.columns), len(self._row_numbers), self.instructions)

    def result(self, means: list[np.ndarray]) -> dict[str, Any]:
        """The task's entry in scores.json, from each column's resampled means."""
        headline, *others = (column._asdict() | task_result(own) for column, own in zip(self.columns, means))
        rows = len(self._row_numbers)
        agreeing = 100 * self._agreement_sum / rows if self.instructions > 1 else None
        return headline | {"rows": rows, "agreement": agreeing, **self._counts, "others": others}


def score_file(path: Path) -> dict[str, Any]:
    """The scores in scores.json."""
    outlines = outline_tasks(path)
    tasks: dict[str, _Task] = {}
    for line in read_predictions(path, outlines):
        if line.task not in tasks:
            tasks[line.task] = _Task(line, outlines[line.task].instructions)
        tasks[line.task].add(line)
    if not tasks:
        raise UserError(f"{path}: has no predictions")

    results = {}
    multimodal_means = []
    text_means = []
    for name, task in sorted(tasks.items()):
        means = [resampled(scores, name) for scores in task.table(path)]
        results[name] = task.result(means)
        if task.is_text:
            text_means.append(means[0])
        else:
            multimodal_means.append(means[0])
    return {
        "format_version": FORMAT_VERSION,
        "metrics_version": METRICS_VERSION,
        **aggregates(multimodal_means, text_means),
        "text_tasks": [name for name in results if tasks[name].is_text],
        "tasks": results,
    }


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _bounds(interval: list[float]) -> str:
    low, high = interval
    return f"{low:.1f} to {high:.1f}"


def _cells(result: dict[str, Any]) -> list[str]:
    figures = [_figure(result[key]) for key in ("max", "mean", "std")]
    return [result["metric"], result["decode"], *figures, _bounds(result["interval"])]


def print_scores(scores: dict[str, Any]) -> None:
    rows = []
    for name, task in scores["tasks"].items():
        rows.append([name, task["rows"], *_cells(task)])
        rows += [["", "", *_cells(other)] for other in task["others"]]
    print_table(("task", "rows", "metric", "decode", "max", "mean", "std", "95% interval of the mean"), rows)

    intervals = scores["intervals"]
    overall = [[name, _figure(scores[name]), _bounds(intervals[name])] for name in _AGGREGATES if name in intervals]
    print_table(("overall", "score", "95% interval"), overall)

    for key, what in _COUNTS.items():
        counts = {name: task[key] for name, task in scores["tasks"].items() if task.get(key)}
        if counts:
            most = max(counts, key=counts.__getitem__)
            say(f"{counted(sum(counts.values()), 'answer')} ({counts[most]:,} in {most}) {what}.")
