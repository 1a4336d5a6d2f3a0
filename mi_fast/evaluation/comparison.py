"""`compare`: is B better than A, and steadier?"""

from collections.abc import Callable, Sequence

import numpy as np

from mi_fast.evaluation.paired_test import (
    Swaps,
    TaskSamples,
    count_clusters,
    score_difference,
    sensitivity_difference,
    task_samples,
)
from mi_fast.evaluation.pairing import Evaluated, RowPair, clusters, paired_rows
from mi_fast.evaluation.score_tables import decoding_in_words
from mi_fast.evaluation.task_lines import TaskLines
from mi_fast.metrics.metric import only_statistic
from mi_fast.schema.comparisons import Comparison, Difference, Side, TaskDifference


def _samples(a: TaskLines, b: TaskLines, pairs: list[RowPair], cluster_of_row: np.ndarray, swaps: Swaps) -> TaskSamples:
    over_task = a.headline.metric.over_task
    return task_samples(
        a.headline_statistics([pair.a.row for pair in pairs]),
        b.headline_statistics([pair.b.row for pair in pairs]),
        combine=over_task.combine if over_task else only_statistic,
        clusters=cluster_of_row,
        swaps=swaps,
    )


def _side(evaluated: Evaluated) -> Side:
    scores = evaluated.scores
    return Side(
        path=str(evaluated.path),
        model=str(scores.model.get("name", evaluated.path)),
        decoding=decoding_in_words(scores.decoding),
        sensitivity_is_meaningless=scores.sensitivity_is_meaningless,
    )


def compare(a: Evaluated, b: Evaluated) -> Comparison:
    """Raises `NotComparable` for evaluations of different rows."""
    pairs = paired_rows(a, b)
    cluster_of_row = clusters(pairs)
    swaps = Swaps(1 + max(int(own.max()) for own in cluster_of_row.values()))
    samples = {name: _samples(a.tasks[name], b.tasks[name], pairs[name], cluster_of_row[name], swaps) for name in pairs}

    def over(names: list[str], difference: Callable[[Sequence[TaskSamples]], Difference]) -> Difference | None:
        return difference([samples[name] for name in names]) if names else None

    def of_task(name: str) -> TaskDifference:
        score = a.scores.tasks[name]
        return TaskDifference(
            **vars(score_difference([samples[name]])),
            metric=score.metric,
            rows=score.rows,
            clusters=count_clusters([samples[name]]),
            baseline=score.baseline,
            sensitivity=None if score.sensitivity is None else sensitivity_difference([samples[name]]),
            sensitivity_is_meaningless=bool(score.blind or b.scores.tasks[name].blind),
        )

    tasks = {name: of_task(name) for name in pairs}
    text = a.scores.text_tasks or []
    multimodal = [name for name in tasks if name not in text]
    varied = [name for name in multimodal if tasks[name].sensitivity]
    above_baseline = [name for name in varied if not tasks[name].sensitivity_is_meaningless]
    return Comparison(
        a=_side(a),
        b=_side(b),
        aggregate=over(multimodal, score_difference),
        sensitivity=over(varied, sensitivity_difference),
        sensitivity_above_baseline=over(above_baseline, sensitivity_difference),
        tasks_above_baseline=above_baseline,
        text_aggregate=over(text, score_difference),
        text_tasks=text,
        tasks=tasks,
    )
