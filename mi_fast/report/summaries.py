"""The tables that sum up each model: its overall scores, its analyses and its settings."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from statistics import fmean, stdev

from mi_fast.report import published
from mi_fast.report.documents import Probes
from mi_fast.report.results import Comparison, Contender, Result
from mi_fast.report.tables import Cell, Column, Number, Table, make_table
from mi_fast.schema.scores import Interval, Scores

# The overall scores, and their headings.
OVERALL = {
    "aggregate": "Aggregate",
    "aggregate_max": "Best instruction",
    "sensitivity": "Sensitivity",
    "agreement": "Agreement",
    "text_aggregate": "Text tasks",
}
_ALWAYS_SHOWN_SETTINGS = ("model", "batch_size", "lr", "precision")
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


def overall(seeds: Sequence[Scores], name: str) -> Number | None:
    """The score that `name`, a key of OVERALL, stands for."""
    if name == "agreement":
        return over_seeds(_agreement(scores) for scores in seeds)
    values = [scores.overall[name] for scores in seeds]
    return over_seeds(values, interval=seeds[0].intervals.get(name))


def _overall_columns() -> list[Column]:
    return [Column(heading) for heading in OVERALL.values()]


def _overall_cells(seeds: Sequence[Scores]) -> list[Cell]:
    return [overall(seeds, name) for name in OVERALL]


def _published_cells(figures: published.Overall) -> list[Cell]:
    return [None if figure is None else Number(figure) for figure in figures]


def summary(comparison: Comparison) -> Table | None:
    figures = published.overall_for(comparison)
    rows = []
    for contender in comparison.scored:
        own_figures = figures.get(contender.published or "", published.Overall())
        rows.append([contender.label, *_overall_cells(contender.scores), *_published_cells(own_figures)])
    if comparison.study is None:  # Only a study says which model goes with which of the paper's.
        not_measured = [None] * len(OVERALL)
        for name, own_figures in figures.items():
            rows.append([f"{name} (published)", *not_measured, *_published_cells(own_figures)])

    quoted = [Column(OVERALL[name], group="Published", is_published=True) for name in published.Overall._fields]
    return make_table(
        name="summary",
        title="Summary",
        note=(
            "Means over tasks, from 0 to 100. Lower Sensitivity is steadier. Agreement is how often two instructions "
            f"get the same answer for a row. {_SPREAD_NOTE}"
        ),
        columns=[Column("Model"), *_overall_columns(), *quoted],
        rows=rows,
    )


def by_seed(comparison: Comparison) -> Table | None:
    if all(len(contender.scores) < 2 for contender in comparison.scored):
        return None
    rows = []
    for contender in comparison.scored:
        for result in contender.results:
            if result.scores:
                rows.append([contender.label, str(result.seed), *_overall_cells([result.scores])])
    return make_table(
        name="seeds",
        title="Each seed",
        note="Brackets hold the 95% interval over test rows.",
        columns=[Column("Model"), Column("Seed"), *_overall_columns()],
        rows=rows,
    )


def _probe_cells(seeds: Sequence[Probes]) -> list[Cell]:
    discriminations = [probes.discrimination for probes in seeds if probes.discrimination]
    orders = [probes.option_order for probes in seeds if probes.option_order]
    interval = orders[0].interval if orders else None
    return [
        over_seeds(discrimination.own for discrimination in discriminations),
        over_seeds(discrimination.other for discrimination in discriminations),
        over_seeds(discrimination.gap for discrimination in discriminations),
        over_seeds((order.sensitivity for order in orders), interval=interval),
        over_seeds(order.agreement for order in orders),
    ]


def probe_scores(comparison: Comparison) -> Table | None:
    rows = [
        [contender.label, *_probe_cells(contender.probes)] for contender in comparison.contenders if contender.probes
    ]
    return make_table(
        name="probes",
        title="Beyond the paper: other tasks' instructions, and the order of options",
        note=(
            "A gap near 0 means that the model scores as well when asked for something else. The options are rotated "
            f"so that the right one moves from first to last. {_SPREAD_NOTE}"
        ),
        columns=[
            Column("Model"),
            Column("its own task", group="Score under the instructions of"),
            Column("other tasks", group="Score under the instructions of"),
            Column("gap", group="Score under the instructions of"),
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
    for contender in comparison.contenders:
        if layers := attention_by_layer(contender):
            columns.append(Column(contender.label))
            of_each_model.append(layers)
    of_each_layer = zip_longest(*of_each_model)  # Models may differ in depth.
    return make_table(
        name="attention",
        title="By layer",
        note="The share of a text token's attention that goes to the picture. ± is the standard deviation over seeds.",
        columns=columns,
        rows=[[str(layer), *cells] for layer, cells in enumerate(of_each_layer, start=1)],
    )


def _shown_settings(runs: Sequence[Result], *, in_study: bool) -> list[str]:
    hidden = {"output"}
    if in_study:
        hidden |= {"model", "tokenizer"}  # These are paths that the study made up.
    shown = []
    for key in dict.fromkeys(key for run in runs for key in run.settings):
        values = {repr(run.settings.get(key)) for run in runs}
        if key not in hidden and (key in _ALWAYS_SHOWN_SETTINGS or len(values) > 1):
            shown.append(key)
    return shown


def _setting_cell(value: object) -> Cell:
    if value in (None, [], {}):
        return None
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(value)


def run_settings(comparison: Comparison) -> Table | None:
    runs = {
        contender.label: contender.results[0] for contender in comparison.contenders if contender.results[0].metrics
    }
    keys = _shown_settings(list(runs.values()), in_study=comparison.study is not None)
    rows = []
    for label, run in runs.items():
        steps_done = run.metrics[-1]["step"]
        cells = [_setting_cell(run.settings.get(key)) for key in keys]
        rows.append([label, f"{steps_done:,}", *cells])
    return make_table(
        name="settings",
        title="Settings",
        note="The main keys, and all in which these runs differ.",
        columns=[Column("Run"), Column("steps done"), *map(Column, keys)],
        rows=rows,
    )
