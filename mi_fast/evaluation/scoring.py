"""Scores a predictions file: from its tasks' scores to the overall ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from mi_fast.evaluation.predictions import Lines
from mi_fast.evaluation.statistics import mean_score, means_over_tasks, relative_spread
from mi_fast.evaluation.task_lines import ScoredTask, TaskLines, is_above, read_tasks
from mi_fast.metrics.registry import METRICS_VERSION
from mi_fast.schema.scores import Scores


def _baseline_aggregate(tasks: Sequence[ScoredTask]) -> float | None:
    baselines = [task.score.baseline.score for task in tasks if task.score.baseline]
    return fmean(baselines) if tasks and len(baselines) == len(tasks) else None


def scores_of(tasks: Mapping[str, TaskLines]) -> Scores:
    scored = {name: task.scored() for name, task in tasks.items()}
    text = {name: task for name, task in scored.items() if task.is_text}
    multimodal = [task for task in scored.values() if not task.is_text]
    varied = {name: task for name, task in scored.items() if not task.is_text and task.score.sensitivity is not None}
    above_baseline = {name: task for name, task in varied.items() if not task.score.blind}
    with_strict = multimodal if any(task.score.strict for task in multimodal) else []

    estimates = means_over_tasks(
        {
            "aggregate": [mean_score(task.resampled) for task in multimodal],
            "aggregate_max": [task.resampled.max(axis=1) for task in multimodal],
            "strict_aggregate": [mean_score(task.strictly_resampled) for task in with_strict],
            "sensitivity": [relative_spread(task.resampled) for task in varied.values()],
            "sensitivity_above_baseline": [relative_spread(task.resampled) for task in above_baseline.values()],
            "text_aggregate": [mean_score(task.resampled) for task in text.values()],
        }
    )
    values = {name: estimate.value for name, estimate in estimates.items()}
    baseline = _baseline_aggregate(multimodal)
    is_meaningless = None
    if varied:
        is_meaningless = not above_baseline or not is_above(values["aggregate"], baseline or 0)
    return Scores(
        metrics_version=METRICS_VERSION,
        aggregate=values.get("aggregate"),
        aggregate_max=values.get("aggregate_max"),
        sensitivity=values.get("sensitivity"),
        text_aggregate=values.get("text_aggregate"),
        strict_aggregate=values.get("strict_aggregate"),
        baseline_aggregate=baseline,
        text_baseline_aggregate=_baseline_aggregate(list(text.values())),
        sensitivity_is_meaningless=is_meaningless,
        sensitivity_above_baseline=values.get("sensitivity_above_baseline"),
        tasks_above_baseline=list(above_baseline),
        intervals={name: estimate.interval for name, estimate in estimates.items()},
        text_tasks=list(text),
        tasks={name: task.score for name, task in scored.items()},
    )


def score_file(path: Path) -> Scores:
    return scores_of(read_tasks(Lines(path)))
