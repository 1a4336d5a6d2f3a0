"""The tables that sum up each model: its overall scores and its analyses."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from statistics import fmean, stdev

from mi_fast.evaluation.score_tables import MEANINGLESS
from mi_fast.report import published
from mi_fast.report.documents import ProbedTask, Probes
from mi_fast.report.results import Comparison, Contender
from mi_fast.report.tables import Cell, Column, Number, Table, count_cell, make_table
from mi_fast.runtime.errors import counted
from mi_fast.schema.scores import Interval, Scores

# The overall scores, and their headings.
OVERALL = {
    "aggregate": "Aggregate",
    "baseline_aggregate": "Blind baseline",
    "strict_aggregate": "Strict aggregate",
    "aggregate_max": "Best instruction",
    "sensitivity": "Sensitivity",
    "sensitivity_above_baseline": "Sensitivity above the baseline",
    "agreement": "Agreement",
    "text_aggregate": "Text tasks",
    "text_baseline_aggregate": "Their blind baseline",
}
_SPREAD_NOTE = "± is the standard deviation over seeds; with one seed, brackets hold the 95% interval over test rows."


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def over_seeds(values: Iterable[float | None], interval: Interval | None = None, digits: int = 2) -> Number | None:
    """The mean and spread of several values, or a single value with its `interval`."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    if len(known) == 1:
        return Number(known[0], interval=interval, digits=digits)
    return Number(fmean(known), spread=stdev(known), digits=digits)


def _agreement(scores: Scores) -> float | None:
    return mean_of_known(task.agreement for task in scores.tasks.values())


def _remark(seeds: Sequence[Scores], name: str) -> str:
    if name == "sensitivity" and any(scores.sensitivity_is_meaningless for scores in seeds):
        return MEANINGLESS
    if name == "sensitivity_above_baseline":
        counts = [len(scores.tasks_above_baseline or ()) for scores in seeds]
        fewest, most = min(counts), max(counts)
        return f"on {counted(most, 'task')}" if fewest == most else f"on {fewest} to {counted(most, 'task')}"
    return ""


def overall(seeds: Sequence[Scores], name: str) -> Number | None:
    """The score that `name`, a key of OVERALL, stands for."""
    if name == "agreement":
        return over_seeds(_agreement(scores) for scores in seeds)
    values = [getattr(scores, name) for scores in seeds]
    if name.endswith("baseline_aggregate"):  # It follows from the rows alone, so it has no spread.
        return over_seeds([mean_of_known(values)])
    interval = next((scores.intervals[name] for scores in seeds if name in scores.intervals), None)
    number = over_seeds(values, interval=interval)
    return number and number._replace(remark=_remark(seeds, name))


_WHO_COLUMNS = (Column("Model"), Column("Decoding"), Column("From"))


def _who(contender: Contender) -> list[Cell]:
    return [contender.label, contender.decoding, contender.source]


def _overall_columns() -> list[Column]:
    return [Column("Tasks"), Column("Rows"), *(Column(heading) for heading in OVERALL.values())]


def _overall_cells(seeds: Sequence[Scores]) -> list[Cell]:
    tasks = seeds[0].tasks.values()
    is_part = any(task.coverage == "part" for task in tasks)
    rows = count_cell(sum(task.rows for task in tasks), remark="a part" if is_part else "")
    return [count_cell(len(tasks)), rows, *(overall(seeds, name) for name in OVERALL)]


def _published_cells(figures: published.Overall) -> list[Cell]:
    return [None if figure is None else Number(figure) for figure in figures]


def summary(comparison: Comparison) -> Table | None:
    figures = published.overall_for(comparison)
    rows = []
    for contender in comparison.scored:
        own_figures = figures.get(contender.published or "", published.Overall())
        rows.append([*_who(contender), *_overall_cells(contender.scores), *_published_cells(own_figures)])
    if comparison.study is None:  # Only a study says which model goes with which of the paper's.
        not_measured = [None] * (len(_WHO_COLUMNS) - 1 + len(_overall_columns()))
        for name, own_figures in figures.items():
            rows.append([f"{name} (published)", *not_measured, *_published_cells(own_figures)])

    quoted = [Column(OVERALL[name], group="Published", is_published=True) for name in published.Overall._fields]
    return make_table(
        name="summary",
        title="Summary",
        note=(
            "Means over tasks, from 0 to 100. Lower Sensitivity is steadier, but only for a model that beats the blind "
            "baseline. Agreement is how often two instructions get the same answer for a row. "
            f"{_SPREAD_NOTE}"
        ),
        columns=[*_WHO_COLUMNS, *_overall_columns(), *quoted],
        rows=rows,
    )


def by_seed(comparison: Comparison) -> Table | None:
    if all(len(contender.scores) < 2 for contender in comparison.scored):
        return None
    rows = []
    for contender in comparison.scored:
        for result in contender.results:
            if result.scores:
                rows.append([*_who(contender), str(result.seed), *_overall_cells([result.scores])])
    return make_table(
        name="seeds",
        title="Each seed",
        note="Brackets hold the 95% interval over test rows.",
        columns=[*_WHO_COLUMNS, Column("Seed"), *_overall_columns()],
        rows=rows,
    )


def _probed_rows(tasks: Mapping[str, ProbedTask]) -> Cell:
    return count_cell(sum(task.rows for task in tasks.values()))


def _probe_cells(seeds: Sequence[Probes]) -> list[Cell]:
    discriminations = [probes.discrimination for probes in seeds if probes.discrimination]
    orders = [probes.option_order for probes in seeds if probes.option_order]
    interval = orders[0].interval if orders else None
    return [
        _probed_rows(discriminations[0].tasks) if discriminations else None,
        over_seeds([discriminations[0].baseline]) if discriminations else None,
        over_seeds(discrimination.own for discrimination in discriminations),
        over_seeds(discrimination.other for discrimination in discriminations),
        over_seeds(discrimination.gap for discrimination in discriminations),
        _probed_rows(orders[0].tasks) if orders else None,
        over_seeds([orders[0].baseline]) if orders else None,
        over_seeds(order.mean for order in orders),
        over_seeds((order.sensitivity for order in orders), interval=interval),
        over_seeds(order.agreement for order in orders),
    ]


def probe_scores(comparison: Comparison) -> Table | None:
    rows = [
        [*_who(contender), *_probe_cells(contender.probes)] for contender in comparison.contenders if contender.probes
    ]
    return make_table(
        name="probes",
        title="Beyond the paper: other tasks' instructions, and the order of options",
        note=(
            "A gap near 0 means that the model scores as well when asked for something else. The options are rotated "
            f"so that the right one moves from first to last. {_SPREAD_NOTE}"
        ),
        columns=[
            *_WHO_COLUMNS,
            Column("Rows", group="Telling tasks apart"),
            Column("Blind baseline", group="Telling tasks apart"),
            Column("own instructions", group="Telling tasks apart"),
            Column("other tasks'", group="Telling tasks apart"),
            Column("gap", group="Telling tasks apart"),
            Column("Rows", group="Order of options"),
            Column("Blind baseline", group="Order of options"),
            Column("Score", group="Order of options"),
            Column("Sensitivity", group="Order of options"),
            Column("Agreement", group="Order of options"),
        ],
        rows=rows,
    )


def attention_by_layer(contender: Contender) -> list[Number]:
    of_each_seed = [result.attention.per_layer for result in contender.results if result.attention]
    numbers = [over_seeds(shares, digits=3) for shares in zip(*of_each_seed)]
    return [number for number in numbers if number]


def attention_scores(comparison: Comparison) -> Table | None:
    columns = [Column("Layer")]
    of_each_model = []
    uniform: list[Cell] = ["if uniform"]
    rows: list[Cell] = ["rows"]
    for contender in comparison.contenders:
        if attention := contender.results[0].attention:
            columns.append(Column(contender.label))
            of_each_model.append(attention_by_layer(contender))
            uniform.append(Number(attention.uniform, digits=3))
            rows.append(count_cell(attention.data.rows))
    if not of_each_model:
        return None
    of_each_layer = zip_longest(*of_each_model)  # Models may differ in depth.
    return make_table(
        name="attention",
        title="By layer",
        note="The share of a text token's attention that goes to the picture. ± is the standard deviation over seeds.",
        columns=columns,
        rows=[*([str(layer), *cells] for layer, cells in enumerate(of_each_layer, start=1)), uniform, rows],
    )
