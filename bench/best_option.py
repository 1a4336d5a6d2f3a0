"""The exact best of 3,129 options with a trained model: our best-first search against scoring them all.

    python bench/best_option.py [--model M --data ROWS] [--rows N] [--cache FOLDER] [--json FILE] [--update-docs]

How much a search saves depends on how sure the model is, which random weights cannot show. So this trains a small
model first (see bench/trained.py), unless it is given one. Each row is answered alone, from its picture's file. Its
best option must be the one that our full ranking gives, and on the first rows also the one that the plain OFA gives.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mi_fast
from bench import timing, trained, workloads
from bench.decode_cases import BASELINES, COMPILED, EAGER, OURS
from bench.decode_measure import TOLERANCES, plain_model, plain_question
from bench.isolation import Result, attempted
from bench.plain.evaluation import PlainLoop
from bench.reporting import Report, Row, Table, Target, fastest, figure, lookup, parser_for, ratio, target_table
from mi_fast.evaluation.predict import Model
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.runtime.allocators import tune_allocators
from mi_fast.runtime.devices import DTYPES
from mi_fast.runtime.errors import UserError
from mi_fast.schema.rows import Row as DataRow

ROWS = 100
PLAIN_ROWS = 3  # It takes equally long on every row.
FULL = "ours, every option"
# The least probability of the best option, among all options, in each band of rows.
BANDS = {
    "ours, sure: 90% or more": 0.9,
    "ours, 50 to 90%": 0.5,
    "ours, 10 to 50%": 0.1,
    "ours, at a loss: under 10%": 0,
}


class Trial(NamedTuple):
    """One row, answered by the search and by full ranking."""

    search_ms: float
    full_ms: float
    search_passes: list[int]  # The nodes in each pass of the decoder.
    full_passes: list[int]
    logprobs: np.ndarray  # From full ranking.
    found: int  # The search's option.
    confidence: float


def _trial(model: Model[Predictor], record: dict[str, Any]) -> Trial:
    passes: list[int] = []

    def answer(top: int | None) -> tuple[dict[str, Any], float, list[int]]:
        passes.clear()
        results = []
        time = timing.measure(
            lambda: results.extend(model.predict([record], top=top)), model.answerer.device, warmup=0, runs=1
        )
        return results[0], time.median_ms, passes.copy()

    with model.answerer.model.decoder.register_forward_hook(lambda _, __, states: passes.append(len(states))):
        searched, search_ms, search_passes = answer(top=1)
        full, full_ms, full_passes = answer(top=None)
    written = [option["option"] for option in full["options"]]
    return Trial(
        search_ms=search_ms,
        full_ms=full_ms,
        search_passes=search_passes,
        full_passes=full_passes,
        logprobs=np.array([option["logprob"] for option in full["options"]]),
        found=written.index(searched["options"][0]["option"]),
        confidence=max(option["probability"] for option in full["options"]),
    )


def _summary(times_ms: Sequence[float], passes: Sequence[list[int]]) -> Result:
    """The mean time stands where other benchmarks have the median: the slow rows must count."""
    return {
        "median_ms": statistics.mean(times_ms),
        "spread_ms": 0.0,
        "rows": len(times_ms),
        "passes": statistics.fmean(map(len, passes)),
        "nodes": statistics.fmean(map(sum, passes)),
    }


def search_result(trials: Sequence[Trial], tolerance: float) -> Result:
    """Options that lie within rounding error of each other may swap. Those rows are counted, and do not fail."""
    shortfall = max(trial.logprobs.max() - trial.logprobs[trial.found] for trial in trials)
    if not shortfall <= tolerance:
        return {"note": f"wrong: the search gave an option whose log-probability is {shortfall:.3g} below the best"}
    same = sum(int(trial.logprobs.argmax()) == trial.found for trial in trials)
    summary = _summary([trial.search_ms for trial in trials], [trial.search_passes for trial in trials])
    return summary | {"same": same}


def _plain_result(
    model: Model[Predictor], folder: str, rows: Sequence[DataRow], trials: Sequence[Trial], *, compiled: bool
) -> Result:
    predictor = model.answerer
    plain = plain_model(Path(folder), predictor.device, DTYPES[predictor.precision])
    loop = PlainLoop(plain, predictor.settings.image_size, max_tokens=0, compiled=compiled)
    times_ms = []
    same = 0
    for row, trial in zip(rows, trials):
        question = plain_question(predictor, row)
        work: Callable[[], list[Any]] = partial(loop.answer, [question._replace(prompts=question.prompts[:1])])
        (reply,) = work()  # This also compiles for the row's length.
        logprobs = np.array(reply.option_logprobs)
        if not logprobs.max() - logprobs[trial.found] <= TOLERANCES[predictor.precision]:
            return {"note": f"wrong: at {row.place}, it prefers option {logprobs.argmax()} to {trial.found}"}
        same += int(logprobs.argmax()) == trial.found
        times_ms.append(timing.measure(work, predictor.device, warmup=0, runs=1).median_ms)
    return {"median_ms": statistics.mean(times_ms), "spread_ms": 0.0, "rows": len(times_ms), "same": same}


def measure_sides(subject: trained.Subject, most_rows: int, skipped: Sequence[str]) -> Iterator[tuple[str, Result]]:
    model = mi_fast.load(subject.model)
    predictor = model.answerer
    predictor.warm_up()
    dataset = predictor.open(subject.data, [subject.data], needs_target=False)
    rows = [dataset[index] for index in range(min(most_rows, len(dataset)))]
    if unfit := next((row for row in rows if not (row.image and row.options)), None):
        raise UserError(f"{unfit.place}: this benchmark needs rows with an image and options")
    records = [dataset.record(index) | {"image": row.image.name} for index, row in enumerate(rows) if row.image]
    _trial(model, records[0])  # Tokenizes the options, and warms up.
    trials = [_trial(model, record) for record in records]

    tolerance = TOLERANCES[predictor.precision]
    yield OURS, search_result(trials, tolerance) | {"precision": predictor.precision}
    ceiling = np.inf
    for band, floor in BANDS.items():
        if in_band := [trial for trial in trials if floor <= trial.confidence < ceiling]:
            yield band, search_result(in_band, tolerance)
        ceiling = floor
    yield FULL, _summary([trial.full_ms for trial in trials], [trial.full_passes for trial in trials])
    for side in (EAGER, COMPILED):
        if side not in skipped:
            plain = partial(_plain_result, model, subject.model, rows[:PLAIN_ROWS], trials, compiled=side == COMPILED)
            yield side, attempted(plain)


def measure(arguments: argparse.Namespace, root: Path) -> Iterator[Row]:
    subject = trained.chosen_subject(arguments, root)
    for side, result in measure_sides(subject, arguments.rows, arguments.skip):
        yield {"case": subject.name, "side": side} | result


def tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    case = rows[0]["case"]
    baseline_ms = fastest(rows, case, BASELINES)

    def cells(row: Row) -> list[str]:
        figures = [row.get(field) for field in ("rows", "same", "passes", "nodes", "median_ms")]
        figures.append(ratio(baseline_ms, row.get("median_ms")))
        return [row["side"], *map(figure, figures)]

    title = f"{case}, {rows[0]['precision']}"
    columns = title, "rows", "same option", "decoder passes", "nodes", "mean ms", "fastest plain loop / this"
    same_share = ratio(lookup(rows, case, OURS, "same"), lookup(rows, case, OURS, "rows"))
    same_percent = None if same_share is None else 100 * same_share
    targets = [
        Target("The fastest plain loop / ours", ratio(baseline_ms, lookup(rows, case, OURS)), bound=20),
        Target("Rows with the option that full ranking gives, %", same_percent, bound=100),
    ]
    return [Table(columns, list(map(cells, rows))), target_table(targets)]


def main() -> None:
    tune_allocators()  # As the commands do, and for the baselines too.
    parser = parser_for(__doc__)
    trained.add_subject(parser, ROWS)
    parser.add_argument("--skip", nargs="+", default=[], choices=BASELINES, help="leave out these baselines")
    arguments = parser.parse_args()
    try:
        with workloads.work_folder(arguments.cache) as root:
            Report("best-option", tables).run(arguments, measure(arguments, root))
    except UserError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
