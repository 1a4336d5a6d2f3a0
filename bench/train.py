"""Whole training steps: ours against "stock" and "tuned stock" PyTorch.

    python bench/train.py [--quick | --grid NAME ... | --case CASE ...] [--cache FOLDER] [--profile] [--json FILE]
                          [--update-docs]
    python bench/train.py --fp8-curve [--runs STEPS]

A case is SIZE/PIXELS/BATCH, then any of lengths=PROMPTxTARGET or lengths=ragged, zero=STAGE,
baselines=compiled|eager|tuned|off, and training keys: --case "base/256/16 lengths=ragged lora_rank=16 decoder=pillow".
baselines=tuned times tuned stock both compiled and eager, and leaves stock out.

Each side runs in a process of its own. Before it is timed, it must give the reference's loss and gradient norm on the
photos and on their negatives, and the two losses must differ.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
import time
from collections.abc import Iterator, Sequence
from functools import partial

from bench import fp8_curve, plots, rates, timing, workloads
from bench.isolation import Result, isolated
from bench.reporting import (
    Report,
    Row,
    Table,
    add_selection,
    figure,
    milliseconds,
    parser_for,
    selected,
    side_label,
    target_table,
    time_over_ours,
)
from bench.train_cases import (
    CPU_GRIDS,
    GPU_GRIDS,
    SIDES,
    SIDES_BY_BASELINES,
    TUNED_EAGER,
    Case,
    attention_targets,
    cpu_targets,
    gpu_targets,
)
from bench.train_measure import measure
from bench.train_sides import Job, reference
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json

RUNS = {"cuda": 30, "cpu": 5}
WARMUP = {"cuda": 5, "cpu": 0}  # Steps after the first one and the checks.
# Keys that leave a step's result as it is, so that cases which differ only in these share one reference run.
_SAME_REFERENCE = {"kernels", "fp8", "activation_checkpointing", "decoder", "micro_batch", "cuda_graphs"}


def measure_cases(cases: Sequence[Case], root: Path, runs: int, arguments: argparse.Namespace) -> Iterator[Row]:
    references: dict[str, Result] = {}
    for case in cases:
        warmup = WARMUP[timing.default_device().type]
        data = workloads.training_rows(root, case.lengths, int(case.keys["batch_size"]) * (1 + warmup + runs))
        job = Job(case, workloads.model_folder(root, case.size), data, warmup, runs, checks=not arguments.unchecked)
        deciding_keys = {key: value for key, value in case.keys.items() if key not in _SAME_REFERENCE}
        problem = repr((case.size, case.lengths, deciding_keys))
        if problem not in references:
            references[problem] = isolated(reference, job)
        expected = references[problem]
        if "note" in expected:
            yield {"case": case.name, "side": "the reference"} | expected
            continue
        for side in SIDES_BY_BASELINES[case.baselines]:
            if side not in arguments.skip:
                result = isolated(measure, job, side, expected, time.time(), arguments.profile)
                yield {"case": case.name, "side": side} | result
        if expected["step_flops"]:
            products = rates.products_result(expected["step_flops"], expected["peak_tflops"], expected["precision"])
            yield {"case": case.name, "side": rates.PRODUCTS} | products


def _cells(rows: Sequence[Row], row: Row) -> list[str]:
    shares = (None if row.get(field) is None else 100 * row[field] for field in ("utilisation", "data_wait"))
    rest = (row.get(field) for field in ("peak_mb", "activation_mb", "first_step_s", "graphs", "recompiles"))
    figures = time_over_ours(rows, row["case"], row["side"]), row.get("samples_per_s"), *shares, *rest
    return [row["case"], side_label(row), milliseconds(row), *map(figure, figures)]


def tables(attention: Sequence[Row], rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    columns = (
        "case",
        "side",
        "step, ms",
        "time / ours",
        "samples/s",
        "MFU, %",
        "data wait, %",
        "peak MB",
        "activation MB",
        "first step, s",
        "graphs",
        "recompiles",
    )
    steps = Table(columns, [_cells(rows, row) for row in rows])
    targets = [*gpu_targets(rows), *attention_targets(attention)] if on_gpu else cpu_targets(rows)
    return [steps, target_table(targets)]


def main() -> None:
    device = timing.default_device()
    grids = GPU_GRIDS if device.type == "cuda" else CPU_GRIDS
    runs = RUNS[device.type]
    parser = parser_for(__doc__)
    add_selection(parser, grids, [*SIDES, TUNED_EAGER], runs)
    parser.add_argument("--quick", dest="grid", action="store_const", const=list(grids)[:1], help="the first grid only")
    parser.add_argument("--profile", action="store_true", help="print a profile of our step")
    parser.add_argument("--attention", type=Path, help="also judge these results of bench/attention.py")
    parser.add_argument("--fp8-curve", action="store_true", help="plot the loss with and without fp8=true instead")
    arguments = parser.parse_args()
    try:
        cases = [Case.parse(name) for name in selected(arguments, grids)]
    except UserError as error:
        parser.error(str(error))
    attention = read_json(arguments.attention)["rows"] if arguments.attention else []
    if arguments.fp8_curve:
        with workloads.work_folder(None) as root:  # In a cache, its runs would be found finished.
            fp8_curve.REPORT.run(arguments, fp8_curve.curves(root, arguments.runs or fp8_curve.STEPS))
    else:
        with workloads.work_folder(arguments.cache) as root:
            rows = measure_cases(cases, root, arguments.runs or runs, arguments)
            Report("train", partial(tables, attention), plots.throughput).run(arguments, rows)


if __name__ == "__main__":
    main()
