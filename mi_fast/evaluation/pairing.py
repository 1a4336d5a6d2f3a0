"""Puts the rows of two evaluations side by side, and refuses evaluations of different rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mi_fast.evaluation.outside import origin_of_file
from mi_fast.evaluation.predictions import Lines, spelt
from mi_fast.evaluation.results import predictions_file, with_origin
from mi_fast.evaluation.scoring import scores_of
from mi_fast.evaluation.task_lines import TaskLines, read_tasks
from mi_fast.runtime.errors import UserError, brief, brief_list, counted
from mi_fast.schema.predictions import Prediction
from mi_fast.schema.scores import StoredScores


class NotComparable(UserError):
    """Two evaluations are not of the same rows, metrics and number of instructions."""


@dataclass(frozen=True)
class Evaluated:
    """One side of any number of comparisons."""

    path: Path
    tasks: Mapping[str, TaskLines]
    scores: StoredScores

    @staticmethod
    def read(path: Path) -> "Evaluated":
        """Takes an evaluation's folder, or a file of predictions with their references."""
        file = predictions_file(path)
        tasks = read_tasks(Lines(file))
        return Evaluated(path, tasks, with_origin(scores_of(tasks), origin_of_file(file)))


class RowPair(NamedTuple):
    a: Prediction
    b: Prediction


def _by_name(task: TaskLines) -> dict[str, Prediction]:
    """By id, unless ids repeat. A row's number is its place in the data, which other tasks there can shift."""
    by_id = {spelt(line.id): line for line in task.rows.values()}
    return by_id if len(by_id) == len(task.rows) else task.rows


def _check_same_names(what: str, of_a: Iterable[str], of_b: Iterable[str], where: str = "") -> None:
    found = []
    for side, own, other in (("A", of_a, of_b), ("B", of_b, of_a)):
        if names := sorted(set(own) - set(other)):
            found.append(f"only {side} has {counted(len(names), what)} ({brief_list(names, most=3)})")
    if found:
        raise NotComparable(where + ", and ".join(found))


def _row_pairs(name: str, a: TaskLines, b: TaskLines) -> list[RowPair]:
    where = f"in the task {name}, "
    if a.headline.metric != b.headline.metric:
        raise NotComparable(f"{where}A is scored by {a.headline.metric.name} and B by {b.headline.metric.name}")
    if a.instructions != b.instructions:
        raise NotComparable(f"{where}A has {counted(a.instructions, 'instruction')} and B has {b.instructions}")
    rows_of_a, rows_of_b = _by_name(a), _by_name(b)
    _check_same_names("id", rows_of_a, rows_of_b, where)
    pairs = [RowPair(rows_of_a[key], rows_of_b[key]) for key in sorted(rows_of_a)]
    for first, second in pairs:
        if set(first.references) != set(second.references) or set(first.options) != set(second.options):
            raise NotComparable(
                f"{where}id {brief(first.id)} has other references or options at {first.place} than at {second.place}"
            )
    return pairs


def _check_same_content(a: StoredScores, b: StoredScores) -> None:
    """Lines show neither a row's question nor its picture. A fingerprint that was not recorded is empty."""
    for what, of_a, of_b in (("text", a.data.content, b.data.content), ("pictures", a.data.pictures, b.data.pictures)):
        if of_a and of_b and of_a != of_b:
            raise NotComparable(f"the rows have the same ids, but differ in their {what}")


def paired_rows(a: Evaluated, b: Evaluated) -> dict[str, list[RowPair]]:
    """By task."""
    try:
        _check_same_names("task", a.tasks, b.tasks)
        pairs = {name: _row_pairs(name, task, b.tasks[name]) for name, task in a.tasks.items()}
        _check_same_content(a.scores, b.scores)
    except NotComparable as error:
        raise NotComparable(f"{a.path} (A) and {b.path} (B) are not evaluations of the same rows: {error}") from None
    return pairs


def clusters(pairs: Mapping[str, list[RowPair]]) -> dict[str, np.ndarray]:
    """By task, a number for each row. Rows get the same one if a chain of shared photos or groups links them."""
    parents: dict[tuple[str, ...], tuple[str, ...]] = {}

    def root(node: tuple[str, ...]) -> tuple[str, ...]:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents[parent]
            node = parents[node]
        return node

    for task, rows in pairs.items():
        for pair in rows:
            shared = [("photo", line.image) for line in pair if line.image]
            groups = [("group", task, line.scoring.group) for line in pair if line.scoring.group is not None]
            for link in (*shared, *groups):
                parents[root(("row", task, pair.a.row))] = root(link)

    numbers: dict[tuple[str, ...], int] = {}
    return {
        task: np.array([numbers.setdefault(root(("row", task, pair.a.row)), len(numbers)) for pair in rows])
        for task, rows in pairs.items()
    }
