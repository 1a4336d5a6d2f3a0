"""Scores a predictions file."""

from array import array
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from mi_fast.benchmark.registry import TASKS, is_text_task
from mi_fast.evaluation.metrics import METRIC_FUNCTIONS, same_answer
from mi_fast.evaluation.predictions import Prediction, instruction_counts, read_predictions
from mi_fast.evaluation.statistics import aggregates, resampled, task_result
from mi_fast.runtime.console import print_table
from mi_fast.runtime.errors import UserError
from mi_fast.tokens.values import Value

FORMAT_VERSION = 1
_AGGREGATES = ("aggregate", "aggregate_max", "sensitivity", "text_aggregate")


def agreement(answers: list[Value], options: tuple[Value, ...]) -> float:
    """The share of pairs of a row's answers that agree."""
    pairs = list(combinations(answers, 2))
    return sum(a == b or same_answer(a, b, options) for a, b in pairs) / len(pairs)


class _Task:
    def __init__(self, first: Prediction, instructions: int) -> None:
        self.first, self.instructions = first, instructions
        spec = TASKS.get(first.task)
        others = [metric for metric in (spec.other_metrics if spec else ()) if metric != first.metric]
        if first.options and first.metric != "accuracy" and "accuracy" not in others:
            others.append("accuracy")
        self.columns = [(metric, first.decode) for metric in (first.metric, *others)]
        if first.ranked is not None and first.decode != "rank":
            self.columns += [(metric, "rank") for metric, _ in self.columns]
        self.rows: dict[str, int] = {}
        self.cells, self.scores = array("q"), array("d")
        self.seen = bytearray()
        self.agreement_sum = 0.0
        self._open_rows: dict[str, list[Value]] = {}

    def add(self, line: Prediction) -> None:
        first = self.first
        if (line.metric, line.decode, line.ranked is None) != (first.metric, first.decode, first.ranked is None):
            raise UserError(f"{line.place}: its metric, decode or use of `ranked` differs from that at {first.place}")
        row = self.rows.setdefault(line.row, len(self.rows))
        self.seen.extend(bytes(len(self.rows) * self.instructions - len(self.seen)))
        cell = row * self.instructions + line.instruction
        if self.seen[cell]:
            raise UserError(f"{line.place}: a second line for id {line.record['id']!r}, instruction {line.instruction}")
        self.seen[cell] = True
        self.cells.append(cell)
        for metric, decode in self.columns:
            answer = line.ranked if decode != first.decode and line.ranked is not None else line.value
            self.scores.append(METRIC_FUNCTIONS[metric](answer, line.references, line.options))
        answers = self._open_rows.setdefault(line.row, [])
        answers.append(line.value)
        if len(answers) == self.instructions:
            self.agreement_sum += agreement(answers, line.options) if len(answers) > 1 else 0
            del self._open_rows[line.row]

    def table(self, path: Path) -> np.ndarray:
        """[columns, rows, instructions]"""
        if (gap := self.seen.find(0)) >= 0:
            row, instruction = divmod(gap, self.instructions)
            raise UserError(
                f"{path}: the task {self.first.task} has no line for id {list(self.rows)[row].rpartition('/')[0]!r} "
                f"under instruction {instruction} (they count from 0), so its instructions cannot be compared"
            )
        scores = np.asarray(self.scores).reshape(-1, len(self.columns))[np.argsort(self.cells)]
        return scores.T.reshape(len(self.columns), len(self.rows), self.instructions)


def score_file(path: Path) -> dict[str, Any]:
    """The scores in scores.json."""
    counts = instruction_counts(path)
    tasks: dict[str, _Task] = {}
    for line in read_predictions(path):
        if line.task not in tasks:
            tasks[line.task] = _Task(line, counts[line.task])
        tasks[line.task].add(line)
    if not tasks:
        raise UserError(f"{path}: has no predictions")
    results, headline_means = {}, {}
    for name, task in sorted(tasks.items()):
        means = [resampled(scores, name) for scores in task.table(path)]
        headline, *others = (
            {"metric": metric, "decode": decode} | task_result(own)
            for (metric, decode), own in zip(task.columns, means)
        )
        agreeing = 100 * task.agreement_sum / len(task.rows) if task.instructions > 1 else None
        results[name] = headline | {"rows": len(task.rows), "agreement": agreeing, "others": others}
        headline_means[name] = means[0]
    multimodal, text = (
        [m for name, m in headline_means.items() if is_text_task(name) == kind] for kind in (False, True)
    )
    return {"format_version": FORMAT_VERSION, **aggregates(multimodal, text), "tasks": results}


def print_scores(scores: dict[str, Any]) -> None:
    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:.2f}"

    def bounds(interval: list[float]) -> str:
        return "{:.1f} to {:.1f}".format(*interval)

    rows = [
        [name if result is task else "", task["rows"] if result is task else "", result["metric"], result["decode"],
         *(figure(result[key]) for key in ("max", "mean", "std")), bounds(result["interval"])]
        for name, task in scores["tasks"].items()
        for result in (task, *task["others"])
    ]  # fmt: skip
    print_table(("task", "rows", "metric", "decode", "max", "mean", "std", "95% interval of the mean"), rows)
    overall = [
        [name, figure(scores[name]), bounds(scores["intervals"][name])]
        for name in _AGGREGATES
        if name in scores["intervals"]
    ]
    print_table(("overall", "score", "95% interval"), overall)
