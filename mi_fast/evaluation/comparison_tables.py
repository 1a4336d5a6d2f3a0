"""Prints a comparison."""

from statistics import fmean

from mi_fast.evaluation.paired_test import ALPHA, FEWEST_CLUSTERS
from mi_fast.evaluation.score_tables import MEANINGLESS, baseline_cell, bounds, figure, say_tasks
from mi_fast.runtime.console import print_table, say, show
from mi_fast.schema.comparisons import Comparison, Difference

_COLUMNS = ("A", "B", "B - A", "95% interval", "p")
_SMALLEST_P_SHOWN = 0.001


def _cells(found: Difference) -> list[str]:
    p = f"<{_SMALLEST_P_SHOWN}" if found.p < _SMALLEST_P_SHOWN else f"{found.p:.3f}"
    return [figure(found.a), figure(found.b), f"{found.difference:+.2f}", bounds(found.interval), p]


def _task_rows(comparison: Comparison) -> list[list[str]]:
    rows = []
    for name, task in comparison.tasks.items():
        counts = [f"{task.rows:,}", f"{task.clusters:,}"]
        rows.append([name, *counts, task.metric, *_cells(task), baseline_cell(task.baseline)])
        if task.sensitivity:
            label = f"sensitivity ({MEANINGLESS})" if task.sensitivity_is_meaningless else "sensitivity"
            rows.append(["", "", "", label, *_cells(task.sensitivity), ""])
    return rows


def _overall_rows(comparison: Comparison) -> list[list[str]]:
    tasks = comparison.tasks
    multimodal = [name for name in tasks if name not in comparison.text_tasks]
    is_meaningless = comparison.a.sensitivity_is_meaningless or comparison.b.sensitivity_is_meaningless

    def row(label: str, found: Difference | None, names: list[str], *, has_baseline: bool) -> list[str]:
        if found is None:
            return []
        baselines = [baseline.score for name in names if (baseline := tasks[name].baseline)]
        mean_baseline = fmean(baselines) if has_baseline and len(baselines) == len(names) else None
        row_count = sum(tasks[name].rows for name in names)
        return [label, str(len(names)), f"{row_count:,}", *_cells(found), figure(mean_baseline)]

    rows = [
        row("aggregate", comparison.aggregate, multimodal, has_baseline=True),
        row(
            f"sensitivity ({MEANINGLESS})" if is_meaningless else "sensitivity",
            comparison.sensitivity,
            [name for name in multimodal if tasks[name].sensitivity],
            has_baseline=False,
        ),
        row(
            "sensitivity_above_baseline",
            comparison.sensitivity_above_baseline,
            comparison.tasks_above_baseline,
            has_baseline=False,
        ),
        row("text_aggregate", comparison.text_aggregate, comparison.text_tasks, has_baseline=True),
    ]
    return [own for own in rows if own]


def print_comparison(comparison: Comparison) -> None:
    for label, side in (("A", comparison.a), ("B", comparison.b)):
        show(f"{label}: {side.model}; decoding: {side.decoding} ({side.path})")
    show("")
    print_table(("task", "rows", "clusters", "metric", *_COLUMNS, "blind baseline"), _task_rows(comparison))
    print_table(("overall", "tasks", "rows", *_COLUMNS, "blind baseline"), _overall_rows(comparison))

    say("Rows that share a photo or a group are one cluster. A lower Sensitivity is steadier.")
    if len(comparison.tasks) > 1:
        say(f"Each p stands alone: among 20 tasks, equal models have one with p below {ALPHA}.")
    say_tasks(
        f"With fewer than {FEWEST_CLUSTERS} clusters, no difference can be told from chance",
        [name for name, task in comparison.tasks.items() if task.clusters < FEWEST_CLUSTERS],
    )
