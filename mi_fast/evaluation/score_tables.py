"""Prints scores."""

from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.errors import counted
from mi_fast.schema.scores import Interval, MetricScore, Scores


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _bounds(interval: Interval) -> str:
    low, high = interval
    return f"{low:.1f} to {high:.1f}"


def _cells(score: MetricScore) -> list[str]:
    return [
        score.metric,
        score.decode,
        figure(score.max),
        figure(score.mean),
        figure(score.std),
        _bounds(score.interval),
    ]


def _say_count(by_task: dict[str, int], what: str) -> None:
    """Of answers that explain a low score."""
    if total := sum(by_task.values()):
        most = max(by_task, key=lambda task: by_task[task])
        say(f"{counted(total, 'answer')} ({by_task[most]:,} in {most}) {what}.")


def print_scores(scores: Scores) -> None:
    rows: list[list[object]] = []
    for name, task in scores.tasks.items():
        rows.append([name, task.rows, *_cells(task)])
        for other in task.others:
            rows.append(["", "", *_cells(other)])
    print_table(("task", "rows", "metric", "decode", "max", "mean", "std", "95% interval of the mean"), rows)

    overall = [[name, figure(scores.overall[name]), _bounds(interval)] for name, interval in scores.intervals.items()]
    print_table(("overall", "score", "95% interval"), overall)

    _say_count(
        {name: task.truncated for name, task in scores.tasks.items()},
        "reached the length limit and scored as cut; a higher --max-tokens lets answers finish",
    )
    _say_count(
        {name: task.without_box for name, task in scores.tasks.items()},
        "held no box where one was asked for",
    )
