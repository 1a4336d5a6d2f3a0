"""The tables of a comparison."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, stdev

from mi_fast.benchmark.registry import TASKS
from mi_fast.metrics.registry import METRICS
from mi_fast.report import published
from mi_fast.report.documents import Interval, Probes, Scores, TaskScore
from mi_fast.report.results import Comparison, Contender
from mi_fast.report.tables import Cell, Column, Number, Table

OVERALL = {
    "aggregate": "Aggregate",
    "aggregate_max": "Best instruction",
    "sensitivity": "Sensitivity",
    "agreement": "Agreement",
    "text_aggregate": "Text tasks",
}
_DECODE_NAMES = {"free": "", "rank": ", ranked"}
_ALWAYS_SHOWN_SETTINGS = ("model", "batch_size", "lr", "precision")
_SPREAD_NOTE = "± is the standard deviation over seeds; with one seed, brackets hold the 95% interval over test rows."

ScoreKey = tuple[str, str, str]  # Task, metric, way of decoding.


def over_seeds(values: Iterable[float | None], interval: Interval | None = None, digits: int = 2) -> Number | None:
    """`interval` is the first value's, so it is shown only if that is the only one."""
    known = [value for value in values if value is not None]
    if len(known) > 1:
        return Number(fmean(known), stdev(known), None, digits)
    return Number(known[0], None, interval, digits) if known else None


def _mean(values: Iterable[float | None]) -> float | None:
    number = over_seeds(values)
    return number.value if number else None


def overall(seeds: Sequence[Scores], name: str) -> Number | None:
    if name == "agreement":
        return over_seeds(_mean(task.agreement for task in scores.tasks.values()) for scores in seeds)
    return over_seeds((getattr(scores, name) for scores in seeds), seeds[0].intervals.get(name))


def _table(name: str, title: str, note: str, columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> Table | None:
    """Without columns that are empty. None if there are no rows."""
    kept = [index for index in range(len(columns)) if any(row[index] is not None for row in rows)]
    return (
        Table(name, title, note, [columns[i] for i in kept], [[row[i] for i in kept] for row in rows]) if rows else None
    )


def summary(comparison: Comparison) -> Table | None:
    figures = published.overall_for(comparison)
    columns = [Column("Model"), *map(Column, OVERALL.values())]
    rows = [[each.label, *(overall(each.scores, name) for name in OVERALL)] for each in comparison.scored]
    columns += [Column(OVERALL[name], "Published", True) for name in published.Overall._fields]
    if comparison.study is None:
        rows += [[f"{name} (published)", *[None] * len(OVERALL)] for name in figures]
    names = [*(each.published for each in comparison.scored), *figures]
    for row, name in zip(rows, names):
        row += [None if value is None else Number(value) for value in figures.get(name or "", published.Overall())]
    note = (
        "Means over tasks, from 0 to 100. Lower Sensitivity is steadier. Agreement is how often two instructions get "
        f"the same answer for a row. {_SPREAD_NOTE}"
    )
    return _table("summary", "Summary", note, columns, rows)


def by_seed(comparison: Comparison) -> Table | None:
    if all(len(contender.scores) < 2 for contender in comparison.scored):
        return None
    rows = [
        [contender.label, str(result.seed), *(overall([result.scores], name) for name in OVERALL)]
        for contender in comparison.scored
        for result in contender.results
        if result.scores
    ]
    columns = [Column("Model"), Column("Seed"), *map(Column, OVERALL.values())]
    return _table("seeds", "Each seed", "Brackets hold the 95% interval over test rows.", columns, rows)


def _by_key(scores: Scores) -> dict[ScoreKey, TaskScore]:
    return {(name, own.metric, own.decode): own for name, task in scores.tasks.items() for own in (task, *task.others)}


def _task_cells(seeds: Sequence[TaskScore]) -> list[Cell]:
    if not seeds:
        return [None, None]
    best, mean = (fmean(getattr(task, name) for task in seeds) for name in ("max", "mean"))
    std = _mean(task.std for task in seeds)
    return [None if std is None else Number(best), Number(mean, std)]


def _published_cell(strategy: str, key: ScoreKey) -> Cell:
    figure = published.TASK_SCORES[strategy].get(key[:2])
    return Number(*figure) if figure and key[2] == "free" else None


def _by_task(
    comparison: Comparison, name: str, title: str, note: str, belongs: Callable[[ScoreKey], bool]
) -> Table | None:
    found = [[_by_key(scores) for scores in contender.scores] for contender in comparison.scored]
    keys = list(dict.fromkeys(key for seeds in found for scores in seeds for key in scores if belongs(key)))
    strategies = [strategy for strategy in published.names_for(comparison) if strategy in published.TASK_SCORES]
    columns = [Column("Task"), Column("Metric")]
    rows: list[list[Cell]] = [
        [
            TASKS[task].title if task in TASKS else task,
            (METRICS[metric].title if metric in METRICS else metric) + _DECODE_NAMES.get(decode, f", {decode}"),
        ]
        for task, metric, decode in keys
    ]

    def add_published(strategy: str) -> None:
        columns.append(Column("mean ± std", f"{strategy} (published)", True))
        for row, key in zip(rows, keys):
            row.append(_published_cell(strategy, key))

    for contender, seeds in zip(comparison.scored, found):
        columns += [Column(figure, contender.label) for figure in ("max", "mean ± std")]
        for row, key in zip(rows, keys):
            row += _task_cells([scores[key] for scores in seeds if key in scores])
        if contender.published in strategies:
            add_published(contender.published)
    for strategy in strategies if comparison.study is None else ():
        add_published(strategy)
    return _table(name, title, note, columns, rows)


def task_scores(comparison: Comparison) -> Table | None:
    note = "The best score, and the mean and standard deviation, over a task's instructions; averaged over seeds."
    text = comparison.text_tasks
    return _by_task(comparison, "tasks", "Scores by task", note, lambda key: key[0] not in text and key[2] != "rank")


def ranked_scores(comparison: Comparison) -> Table | None:
    note = "The answer is the most probable option, instead of freely generated text as in the paper."
    return _by_task(comparison, "ranked", "Scores by ranking the options", note, lambda key: key[2] == "rank")


def text_scores(comparison: Comparison) -> Table | None:
    note = "Natural Instructions tasks have one instruction each, and a black image."
    text = comparison.text_tasks
    return _by_task(comparison, "text_tasks", "Text tasks", note, lambda key: key[0] in text and key[2] != "rank")


def _probe_cells(seeds: Sequence[Probes]) -> list[Cell]:
    tasks = [probes.discrimination for probes in seeds if probes.discrimination]
    orders = [probes.option_order for probes in seeds if probes.option_order]
    return [
        *(over_seeds(getattr(own, name) for own in tasks) for name in ("own", "other", "gap")),
        over_seeds((own.sensitivity for own in orders), orders[0].interval if orders else None),
        over_seeds(own.agreement for own in orders),
    ]


def probe_scores(comparison: Comparison) -> Table | None:
    columns = [
        Column("Model"),
        *(Column(name, "Score under the instructions of") for name in ("its own task", "other tasks", "gap")),
        *(Column(name, "Order of options") for name in ("Sensitivity", "Agreement")),
    ]
    rows = [
        [contender.label, *_probe_cells(seeds)]
        for contender in comparison.contenders
        if (seeds := contender.each(lambda result: result.probes))
    ]
    note = (
        "A gap near 0 means that the model scores as well when asked for something else. The options are rotated so "
        f"that the right one moves from first to last. {_SPREAD_NOTE}"
    )
    return _table(
        "probes", "Beyond the paper: other tasks' instructions, and the order of options", note, columns, rows
    )


def attention_by_layer(contender: Contender) -> list[Number]:
    seeds = contender.each(lambda result: result.attention and result.attention.per_layer)
    return [number for layer in zip(*seeds) if (number := over_seeds(layer, digits=3))]


def attention_scores(comparison: Comparison) -> Table | None:
    layers = [(each.label, own) for each in comparison.contenders if (own := attention_by_layer(each))]
    rows = [
        [str(layer + 1), *(own[layer] if layer < len(own) else None for _, own in layers)]
        for layer in range(max((len(own) for _, own in layers), default=0))
    ]
    note = "The share of a text token's attention that goes to the picture. ± is the standard deviation over seeds."
    return _table("attention", "By layer", note, [Column("Layer"), *(Column(label) for label, _ in layers)], rows)


def run_settings(comparison: Comparison) -> Table | None:
    runs = [(each.label, each.results[0]) for each in comparison.contenders if each.results[0].metrics]
    hidden = {"output", "model", "tokenizer"} if comparison.study else {"output"}  # A study's are paths of its own.
    keys = [
        key
        for key in dict.fromkeys(key for _, run in runs for key in run.settings if key not in hidden)
        if key in _ALWAYS_SHOWN_SETTINGS or len({repr(run.settings.get(key)) for _, run in runs}) > 1
    ]

    def shown(value: object) -> str | None:
        if value in (None, [], {}):
            return None
        return ", ".join(map(str, value)) if isinstance(value, list) else str(value)

    rows = [
        [label, f"{run.metrics[-1]['step']:,}", *(shown(run.settings.get(key)) for key in keys)] for label, run in runs
    ]
    columns = [Column("Run"), Column("steps done"), *map(Column, keys)]
    return _table("settings", "Settings", "The main keys, and all in which these runs differ.", columns, rows)


ALL = (summary, by_seed, task_scores, ranked_scores, text_scores, probe_scores, attention_scores, run_settings)
