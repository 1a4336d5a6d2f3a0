"""The tables with a row for each task."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.evaluation.score_tables import MEANINGLESS, rows_in_words
from mi_fast.metrics.registry import METRICS
from mi_fast.report import published
from mi_fast.report.results import Comparison, Contender
from mi_fast.report.summaries import mean_of_known
from mi_fast.report.tables import Cell, Column, Number, Table, count_cell, make_table
from mi_fast.schema.scores import MetricScore, Scores, TaskScore

_DECODE_SUFFIXES = {"free": "", "rank": ", ranked"}


class _Key(NamedTuple):
    """What one row of a table is about."""

    task: str
    metric: str
    decode: str
    is_strict: bool = False


_FilledColumn = tuple[Column, Sequence[Cell]]


def _by_key(scores: Scores) -> dict[_Key, MetricScore]:
    by_key: dict[_Key, MetricScore] = {}
    for task, headline in scores.tasks.items():
        by_key[_Key(task, headline.metric, headline.decode)] = headline
        if strict := headline.strict:
            by_key[_Key(task, strict.metric, strict.decode, is_strict=True)] = strict
        for score in headline.others:
            by_key[_Key(task, score.metric, score.decode)] = score
    return by_key


def _metric_title(key: _Key) -> str:
    title = METRICS[key.metric].title if key.metric in METRICS else key.metric
    title += _DECODE_SUFFIXES.get(key.decode, f", {key.decode}")
    return f"{title}, strict" if key.is_strict else title


def _best_cell(seeds: Sequence[MetricScore]) -> Cell:
    """Empty for a task with one instruction, whose best score is its mean."""
    if all(score.std is None for score in seeds):
        return None
    return Number(fmean(score.max for score in seeds))


def _mean_cell(seeds: Sequence[MetricScore]) -> Cell:
    if not seeds:
        return None
    return Number(fmean(score.mean for score in seeds), spread=mean_of_known(score.std for score in seeds))


def _sensitivity_cell(seeds: Sequence[MetricScore]) -> Cell:
    headlines = [score for score in seeds if isinstance(score, TaskScore)]
    sensitivity = mean_of_known(score.sensitivity for score in headlines)
    if sensitivity is None:
        return None
    return Number(sensitivity, remark=MEANINGLESS if any(score.blind for score in headlines) else "")


def _rows_cell(task: TaskScore) -> Cell:
    _, _, of_how_many = rows_in_words(task).partition(" ")
    return count_cell(task.rows, remark=of_how_many)


def _baseline_cell(score: MetricScore) -> Cell:
    return Number(score.baseline.score, remark=score.baseline.name) if score.baseline else None


class _Cells(NamedTuple):
    """One model's, with a cell for each key."""

    rows: list[Cell]
    baselines: list[Cell]
    best: list[Cell]
    means: list[Cell]
    sensitivities: list[Cell]


def _cells_of(contender: Contender, keys: Sequence[_Key]) -> _Cells:
    of_each_seed = [_by_key(scores) for scores in contender.scores]
    tasks = {name: task for scores in contender.scores for name, task in scores.tasks.items()}
    cells = _Cells([], [], [], [], [])
    for key in keys:
        seeds = [by_key[key] for by_key in of_each_seed if key in by_key]
        cells.rows.append(_rows_cell(tasks[key.task]) if seeds else None)
        cells.baselines.append(_baseline_cell(seeds[0]) if seeds else None)
        cells.best.append(_best_cell(seeds))
        cells.means.append(_mean_cell(seeds))
        cells.sensitivities.append(_sensitivity_cell(seeds))
    return cells


def _in_common(columns: Sequence[Sequence[Cell]]) -> list[Cell] | None:
    """One column for all models, unless two of them differ in some row."""
    common = []
    for cells in zip(*columns):
        distinct = set(cells) - {None}
        if len(distinct) > 1:
            return None
        common.append(next(iter(distinct), None))
    return common


def _published_cell(strategy: str, key: _Key) -> Cell:
    figure = published.TASK_SCORES[strategy].get((key.task, key.metric))
    if figure is None or key.decode != "free" or key.is_strict:  # The paper only generates its answers.
        return None
    mean, std = figure
    return Number(mean, spread=std)


def _published_column(strategy: str, keys: Sequence[_Key], whole_tasks: set[str]) -> _FilledColumn:
    column = Column("mean ± std", group=f"{strategy} (published)", is_published=True)
    return column, [_published_cell(strategy, key) if key.task in whole_tasks else None for key in keys]


def _adds_nothing(cells: _Cells, to: _Cells) -> bool:
    return all(mean in (None, other) for mean, other in zip(cells.means, to.means))


def _headed(comparison: Comparison, keys: Sequence[_Key]) -> list[tuple[Contender, str, _Cells]]:
    """A free evaluation ranks too, and a ranked one generates where there are no options. Repeats are shown once."""
    is_ranked_table = all(key.decode == "rank" for key in keys)
    own_kind_first = sorted(comparison.scored, key=lambda contender: contender.is_ranked != is_ranked_table)
    headed: list[tuple[Contender, str, _Cells]] = []
    for contender in own_kind_first:
        cells = _cells_of(contender, keys)
        of_same_model = [earlier for other, _, earlier in headed if other.label == contender.label]
        if not any(_adds_nothing(cells, to=earlier) for earlier in of_same_model):
            heading = contender.label if is_ranked_table and not of_same_model else contender.heading
            headed.append((contender, heading, cells))
    return headed


def _by_task(
    comparison: Comparison, *, name: str, title: str, note: str, belongs: Callable[[_Key], bool]
) -> Table | None:
    every_key = dict.fromkeys(key for scores in comparison.all_scores for key in _by_key(scores))
    tasks = list(dict.fromkeys(key.task for key in every_key))
    keys = sorted(filter(belongs, every_key), key=lambda key: tasks.index(key.task))
    strategies = [strategy for strategy in published.names_for(comparison) if strategy in published.TASK_SCORES]

    filled: list[_FilledColumn] = [
        (Column("Task"), [BUILT_INS.title(key.task) for key in keys]),
        (Column("Metric"), [_metric_title(key) for key in keys]),
    ]
    headed = _headed(comparison, keys)
    common_rows = _in_common([cells.rows for _, _, cells in headed])
    common_baselines = _in_common([cells.baselines for _, _, cells in headed])
    if common_rows:
        filled.append((Column("Rows"), common_rows))
    if common_baselines:
        filled.append((Column("Blind baseline"), common_baselines))

    whole_tasks = comparison.whole_tasks
    for contender, heading, cells in headed:
        if not common_rows:
            filled.append((Column("rows", group=heading), cells.rows))
        if not common_baselines:
            filled.append((Column("blind baseline", group=heading), cells.baselines))
        filled.append((Column("max", group=heading), cells.best))
        filled.append((Column("mean ± std", group=heading), cells.means))
        filled.append((Column("Sensitivity", group=heading), cells.sensitivities))
        if contender.published in strategies:
            filled.append(_published_column(contender.published, keys, whole_tasks))
    if comparison.study is None:  # Only a study says which model goes with which of the paper's.
        filled += [_published_column(strategy, keys, whole_tasks) for strategy in strategies]

    columns = [column for column, _ in filled]
    rows = list(zip(*(cells for _, cells in filled)))
    return make_table(name=name, title=title, note=note, columns=columns, rows=rows)


def task_scores(comparison: Comparison) -> Table | None:
    text_tasks = comparison.text_tasks
    return _by_task(
        comparison,
        name="tasks",
        title="Scores by task",
        note=(
            "The best score, and the mean and standard deviation, over a task's instructions; averaged over seeds. The "
            "blind baseline is the best way to answer without the picture or the question. Sensitivity is meaningless "
            "where the model does not beat it, or always gives one answer."
        ),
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
        note="Natural Instructions tasks have one instruction each, and no picture.",
        belongs=lambda key: key.task in text_tasks and key.decode != "rank",
    )


def class_scores(comparison: Comparison) -> Table | None:
    rows: list[list[Cell]] = []
    for contender in comparison.scored:
        for name, task in contender.scores[0].tasks.items():
            for label, score in task.classes.items():
                blind_precision = 100 * score.rows / task.rows
                figures = map(Number, (blind_precision, score.precision, score.recall, score.f1))
                rows.append([contender.heading, BUILT_INS.title(name), label, count_cell(score.rows), *figures])
    headings = ("Model", "Task", "Class", "Rows", "Blind precision", "Precision", "Recall", "F1")
    return make_table(
        name="classes",
        title="Scores by class",
        note="For tasks whose rows all have the same options. Means over instructions, for the first seed.",
        columns=[Column(heading) for heading in headings],
        rows=rows,
    )
