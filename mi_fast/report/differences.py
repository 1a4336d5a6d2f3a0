"""The table of paired differences: each model against the first that was evaluated on the same rows."""

from collections.abc import Iterator

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.evaluation.comparison import compare
from mi_fast.evaluation.pairing import Evaluated, NotComparable
from mi_fast.evaluation.score_tables import MEANINGLESS
from mi_fast.report.results import Comparison, Contender
from mi_fast.report.summaries import OVERALL
from mi_fast.report.tables import Cell, Column, Number, Table, count_cell, make_table
from mi_fast.schema import comparisons
from mi_fast.schema.comparisons import Difference
from mi_fast.schema.scores import Scores

_Side = tuple[Contender, Evaluated]
_P_DIGITS = 4


def _pairs(comparison: Comparison) -> Iterator[tuple[_Side, Contender, comparisons.Comparison]]:
    """Side A, side B, and how they differ. Only the A sides stay in memory."""
    candidates = [each for each in comparison.scored if each.results[0].predictions]
    if len(candidates) < 2:
        return
    firsts: list[_Side] = []
    for contender in candidates:
        predictions = contender.results[0].predictions
        assert predictions
        evaluated = Evaluated.read(predictions)
        for first in firsts:
            _, first_evaluated = first
            try:
                yield first, contender, compare(first_evaluated, evaluated)
            except NotComparable:
                continue
            break
        else:
            firsts.append((contender, evaluated))


def _cells(found: Difference, rows: int, baseline: float | None = None, *, is_meaningless: bool = False) -> list[Cell]:
    return [
        count_cell(rows),
        None if baseline is None else Number(baseline),
        Number(found.a),
        Number(found.b),
        Number(found.difference, interval=found.interval, remark=MEANINGLESS if is_meaningless else ""),
        Number(found.p, digits=_P_DIGITS),
    ]


def _overall_rows(found: comparisons.Comparison, scores: Scores) -> Iterator[list[Cell]]:
    def rows_of(tasks: list[str]) -> int:
        return sum(found.tasks[task].rows for task in tasks)

    multimodal = [task for task in found.tasks if task not in found.text_tasks]
    if found.aggregate:
        yield [OVERALL["aggregate"], *_cells(found.aggregate, rows_of(multimodal), scores.baseline_aggregate)]
    if found.sensitivity:
        varied = [task for task in multimodal if found.tasks[task].sensitivity]
        is_meaningless = bool(found.a.sensitivity_is_meaningless or found.b.sensitivity_is_meaningless)
        yield [OVERALL["sensitivity"], *_cells(found.sensitivity, rows_of(varied), is_meaningless=is_meaningless)]
    if above := found.sensitivity_above_baseline:
        yield [OVERALL["sensitivity_above_baseline"], *_cells(above, rows_of(found.tasks_above_baseline))]
    if text := found.text_aggregate:
        yield [OVERALL["text_aggregate"], *_cells(text, rows_of(found.text_tasks), scores.text_baseline_aggregate)]


def _task_rows(found: comparisons.Comparison) -> Iterator[list[Cell]]:
    for name, task in found.tasks.items():
        yield [BUILT_INS.title(name), *_cells(task, task.rows, task.baseline.score if task.baseline else None)]


def difference_tables(comparison: Comparison) -> list[Table | None]:
    """The overall differences, and those by task."""
    overall = []
    by_task = []
    for (first, evaluated), second, found in _pairs(comparison):
        names = [second.heading, first.heading]
        overall += [[*names, *row] for row in _overall_rows(found, evaluated.scores)]
        by_task += [[*names, *row] for row in _task_rows(found)]

    def columns(subject: str) -> list[Column]:
        headings = ("Model B", "Model A", subject, "Rows", "Blind baseline", "A", "B", "B - A", "p")
        return [Column(heading) for heading in headings]

    note = (
        "Paired over the same rows, as in mi-fast compare. Brackets hold the 95% interval, and p is how often equal "
        "models would differ by as much. Both cover the choice of rows, not the training seed: only the first is used."
    )
    task_note = "Each p stands alone, so among many tasks expect one in twenty below 0.05 by chance."
    return [
        make_table(name="differences", title="Is B better than A?", note=note, columns=columns("Score"), rows=overall),
        make_table(name="task_differences", title="By task", note=task_note, columns=columns("Task"), rows=by_task),
    ]
