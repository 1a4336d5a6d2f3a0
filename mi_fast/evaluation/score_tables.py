"""Prints scores. Every table says whose they are, on how many rows, and what a blind guess gets."""

from collections.abc import Mapping
from typing import Any

from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.errors import counted, first_few
from mi_fast.schema.scores import Baseline, Interval, MetricScore, Scores, StoredScores, TaskScore

MEANINGLESS = "meaningless"
_MOST_TASKS_NAMED = 5


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def bounds(interval: Interval) -> str:
    low, high = interval
    return f"{low:.1f} to {high:.1f}"


def baseline_cell(baseline: Baseline | None) -> str:
    return f"{figure(baseline.score)} ({baseline.name})" if baseline else "-"


def decoding_in_words(decoding: Mapping[str, Any]) -> str:
    """Such as "free, beam 5"."""
    mode = decoding.get("decode")
    if not mode:
        return "unknown"
    if decoding.get("sample"):
        return f"{mode}, sampled at temperature {decoding.get('temperature')}"
    if "beam" not in decoding or mode == "rank":
        return str(mode)
    return f"{mode}, beam {decoding['beam']}" if decoding["beam"] > 1 else f"{mode}, greedy"


def whose(model: Mapping[str, Any], decoding: Mapping[str, Any]) -> str:
    """For a table's title."""
    return f"{model.get('name', 'An unnamed model')}; decoding: {decoding_in_words(decoding)}"


def rows_in_words(task: TaskScore) -> str:
    if task.coverage == "part":
        return f"{task.rows:,} of {max(task.rows_expected or 0, task.rows_in_data or 0):,}"
    return f"{task.rows:,}"


def _cells(score: MetricScore, *, is_strict: bool = False) -> list[str]:
    return [
        f"{score.metric}, strict" if is_strict else score.metric,
        score.decode,
        figure(score.max),
        figure(score.mean),
        figure(score.std),
        bounds(score.interval),
        baseline_cell(score.baseline),
    ]


def _task_rows(scores: Scores) -> list[list[str]]:
    rows = []
    for name, task in scores.tasks.items():
        rows.append([name, rows_in_words(task), *_cells(task)])
        if task.strict:
            rows.append(["", "", *_cells(task.strict, is_strict=True)])
        rows += [["", "", *_cells(other)] for other in task.others]
    return rows


def _overall_rows(scores: Scores) -> list[list[str]]:
    text = scores.text_tasks or []
    multimodal = [name for name in scores.tasks if name not in text]
    varied = [name for name in multimodal if scores.tasks[name].std is not None]
    tasks_and_baseline = {
        "aggregate": (multimodal, scores.baseline_aggregate),
        "aggregate_max": (multimodal, scores.baseline_aggregate),
        "strict_aggregate": (multimodal, scores.baseline_aggregate),
        "sensitivity": (varied, None),
        "sensitivity_above_baseline": (scores.tasks_above_baseline or [], None),
        "text_aggregate": (text, scores.text_baseline_aggregate),
    }
    rows = []
    for name, interval in scores.intervals.items():
        tasks, baseline = tasks_and_baseline[name]
        score = figure(getattr(scores, name))
        if name == "sensitivity" and scores.sensitivity_is_meaningless:
            score += f" ({MEANINGLESS})"
        row_count = sum(scores.tasks[task].rows for task in tasks)
        rows.append([name, str(len(tasks)), f"{row_count:,}", score, bounds(interval), figure(baseline)])
    return rows


def _say_count(by_task: dict[str, int], what: str) -> None:
    """Of answers that explain a low score."""
    if total := sum(by_task.values()):
        most = max(by_task, key=lambda task: by_task[task])
        say(f"{counted(total, 'answer')} ({by_task[most]:,} in {most}) {what}.")


def say_tasks(what: str, tasks: list[str]) -> None:
    if tasks:
        say(f"{what}: {first_few(tasks, _MOST_TASKS_NAMED)}.")


def _say_caveats(scores: Scores) -> None:
    tasks = scores.tasks.items()
    _say_count(
        {name: task.truncated for name, task in tasks},
        "reached the length limit and scored as cut; a higher --max-tokens lets answers finish",
    )
    _say_count({name: task.without_box for name, task in tasks}, "held no box where one was asked for")
    _say_count({name: task.unmatched for name, task in tasks}, "matched no single option")
    say_tasks("Only a part of the rows was scored", [name for name, task in tasks if task.coverage == "part"])

    varied = {name: task for name, task in tasks if task.sensitivity is not None}
    say_tasks(
        f"Sensitivity is {MEANINGLESS} where the model gives every row one answer",
        [name for name, task in varied.items() if task.blind == "one answer"],
    )
    say_tasks(
        f"Sensitivity is {MEANINGLESS} where the model does not beat the blind baseline",
        [name for name, task in varied.items() if task.blind == "not above the baseline"],
    )


def print_scores(scores: StoredScores) -> None:
    title = whose(scores.model, scores.decoding)
    columns = ("task", "rows", "metric", "decode", "max", "mean", "std", "95% interval of the mean", "blind baseline")
    print_table(columns, _task_rows(scores), title)
    print_table(("overall", "tasks", "rows", "score", "95% interval", "blind baseline"), _overall_rows(scores), title)
    _say_caveats(scores)


def print_classes(scores: StoredScores) -> None:
    """A blind guess of one class has that class's share of the rows as its precision."""
    rows = []
    for name, task in scores.tasks.items():
        for label, score in task.classes.items():
            figures = (score.precision, score.recall, score.f1, 100 * score.rows / task.rows)
            rows.append([name, label, f"{score.rows:,}", *map(figure, figures)])
    if not rows:
        say("No task has classes: those are options in text that all its rows share.")
        return
    columns = ("task", "class", "rows", "precision", "recall", "F1", "blind precision")
    print_table(columns, rows, whose(scores.model, scores.decoding))
