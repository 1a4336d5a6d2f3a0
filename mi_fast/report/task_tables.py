"""The tables with a row for each task."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from mi_fast.benchmark.registry import TASKS
from mi_fast.metrics.registry import METRICS
from mi_fast.report import published
from mi_fast.report.results import Comparison, Contender
from mi_fast.report.summaries import mean_of_known
from mi_fast.report.tables import Cell, Column, Number, Table, make_table
from mi_fast.schema.scores import MetricScore, Scores

_DECODE_SUFFIXES = {"free": "", "rank": ", ranked"}


class _Key(NamedTuple):
    """What one row of a table is about."""

    task: str
    metric: str
    decode: str


_FilledColumn = tuple[Column, Sequence[Cell]]


def _by_key(scores: Scores) -> dict[_Key, MetricScore]:
    by_key = {}
    for task, headline in scores.tasks.items():
        for score in (headline, *headline.others):
            by_key[_Key(task, score.metric, score.decode)] = score
    return by_key


def _task_title(key: _Key) -> str:
    return TASKS[key.task].title if key.task in TASKS else key.task


def _metric_title(key: _Key) -> str:
    title = METRICS[key.metric].title if key.metric in METRICS else key.metric
    return title + _DECODE_SUFFIXES.get(key.decode, f", {key.decode}")


def _best_cell(seeds: Sequence[MetricScore]) -> Cell:
    """Empty for a task with one instruction, whose best score is its mean."""
    if all(score.std is None for score in seeds):
        return None
    return Number(fmean(score.max for score in seeds))


def _mean_cell(seeds: Sequence[MetricScore]) -> Cell:
    if not seeds:
        return None
    return Number(fmean(score.mean for score in seeds), spread=mean_of_known(score.std for score in seeds))


def _measured_columns(contender: Contender, keys: Sequence[_Key]) -> list[_FilledColumn]:
    of_each_seed = [_by_key(scores) for scores in contender.scores]
    best_cells = []
    mean_cells = []
    for key in keys:
        seeds = [by_key[key] for by_key in of_each_seed if key in by_key]
        best_cells.append(_best_cell(seeds))
        mean_cells.append(_mean_cell(seeds))
    return [
        (Column("max", group=contender.label), best_cells),
        (Column("mean ± std", group=contender.label), mean_cells),
    ]


def _published_cell(strategy: str, key: _Key) -> Cell:
    figure = published.TASK_SCORES[strategy].get((key.task, key.metric))
    if figure is None or key.decode != "free":  # The paper only generates its answers.
        return None
    mean, std = figure
    return Number(mean, spread=std)


def _published_column(strategy: str, keys: Sequence[_Key]) -> _FilledColumn:
    column = Column("mean ± std", group=f"{strategy} (published)", is_published=True)
    return column, [_published_cell(strategy, key) for key in keys]


def _by_task(
    comparison: Comparison, *, name: str, title: str, note: str, belongs: Callable[[_Key], bool]
) -> Table | None:
    every_key = dict.fromkeys(key for scores in comparison.all_scores for key in _by_key(scores))
    keys = [key for key in every_key if belongs(key)]
    strategies = [strategy for strategy in published.names_for(comparison) if strategy in published.TASK_SCORES]

    filled: list[_FilledColumn] = [
        (Column("Task"), [_task_title(key) for key in keys]),
        (Column("Metric"), [_metric_title(key) for key in keys]),
    ]
    for contender in comparison.scored:
        filled += _measured_columns(contender, keys)
        if contender.published in strategies:
            filled.append(_published_column(contender.published, keys))
    if comparison.study is None:  # Only a study says which model goes with which of the paper's.
        filled += [_published_column(strategy, keys) for strategy in strategies]

    columns = [column for column, _ in filled]
    rows = list(zip(*(cells for _, cells in filled)))
    return make_table(name=name, title=title, note=note, columns=columns, rows=rows)


def task_scores(comparison: Comparison) -> Table | None:
    text_tasks = comparison.text_tasks
    return _by_task(
        comparison,
        name="tasks",
        title="Scores by task",
        note="The best score, and the mean and standard deviation, over a task's instructions; averaged over seeds.",
        belongs=lambda key: key.task not in text_tasks and key.decode != "rank",
    )


def ranked_scores(comparison: Comparison) -> Table | None:
    return _by_task(
        comparison,
        name="ranked",
        title="Scores by ranking the options",
        note="The answer is the most probable option, instead of freely generated text as in the paper.",
        belongs=lambda key: key.decode == "rank",
    )


def text_scores(comparison: Comparison) -> Table | None:
    text_tasks = comparison.text_tasks
    return _by_task(
        comparison,
        name="text_tasks",
        title="Text tasks",
        note="Natural Instructions tasks have one instruction each, and a black image.",
        belongs=lambda key: key.task in text_tasks and key.decode != "rank",
    )
