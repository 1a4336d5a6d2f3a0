"""Whole training steps: ours against "stock" and "tuned stock" PyTorch.

    python bench/train.py [--quick | --grid NAME ... | --case CASE ...] [--profile] [--json FILE] [--update-docs]
    python bench/train.py --fp8-curve [--runs STEPS]

A case is SIZE/PIXELS/BATCH, then any of lengths=PROMPTxTARGET or lengths=ragged, zero=STAGE,
baselines=compiled|eager|off, and training keys: --case "base/256/16 lengths=ragged lora_rank=16 decoder=pillow".
Each side runs in a process of its own, and must give the reference's loss and gradient norm before it is timed.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial

from bench import fp8_curve, plots, timing, workloads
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
    target_table,
    time_over_ours,
)
from bench.train_cases import CPU_GRIDS, GPU_GRIDS, OURS, SIDES, Case, attention_targets, gpu_targets
from bench.train_measure import measure
from bench.train_sides import Job, reference
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json

RUNS = {"cuda": 30, "cpu": 3}
_SAME_REFERENCE = {"kernels", "fp8", "activation_checkpointing", "decoder", "micro_batch", "cuda_graphs"}


def _warmup_steps(case: Case) -> int:
    """After the first step and the check. Ragged lengths need many, to capture the graphs of the common shapes."""
    if timing.default_device().type != "cuda":
        return 0
    return 100 if case.lengths == "ragged" else 5


def measure_cases(cases: Sequence[Case], root: Path, runs: int, with_profile: bool) -> Iterator[Row]:
    references: dict[str, Result] = {}
    for case in cases:
        warmup = _warmup_steps(case)
        data = workloads.training_rows(root, case.lengths, int(case.keys["batch_size"]) * (1 + warmup + runs))
        job = Job(case, workloads.model_folder(root, case.size), data, warmup, runs)
        problem = repr(
            (case.size, case.lengths, [item for item in case.keys.items() if item[0] not in _SAME_REFERENCE])
        )
        expected = references[problem] = references.get(problem) or isolated(reference, job)
        for side in [OURS] if case.baselines == "off" else SIDES:
            result = (
                expected if "note" in expected else isolated(measure, job, side, expected, time.time(), with_profile)
            )
            yield {"case": case.name, "side": side} | result


def _cells(rows: Sequence[Row], row: Row) -> list[str]:
    shares = (None if row.get(field) is None else 100 * row[field] for field in ("utilisation", "data_wait"))
    rest = (row.get(field) for field in ("peak_mb", "activation_mb", "first_step_s", "graphs", "recompiles"))
    figures = time_over_ours(rows, row["case"], row["side"]), row.get("samples_per_s"), *shares, *rest
    return [row["case"], row["side"], milliseconds(row), *map(figure, figures)]


def tables(attention: Sequence[Row], rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    columns = (
        "case", "side", "step, ms", "time / ours", "samples/s", "MFU, %", "data wait, %", "peak MB", "activation MB",
        "first step, s", "graphs", "recompiles",
    )  # fmt: skip
    steps = Table(columns, [_cells(rows, row) for row in rows])
    return [steps, target_table([*gpu_targets(rows), *attention_targets(attention)])] if on_gpu else [steps]


def main() -> None:
    device = timing.default_device()
    grids, runs = GPU_GRIDS if device.type == "cuda" else CPU_GRIDS, RUNS[device.type]
    parser = parser_for(__doc__)
    add_selection(parser, grids, runs)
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
    with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
        if arguments.fp8_curve:
            fp8_curve.REPORT.run(arguments, fp8_curve.curves(Path(folder), arguments.runs or fp8_curve.STEPS))
        else:
            rows = measure_cases(cases, Path(folder), arguments.runs or runs, arguments.profile)
            Report("train", partial(tables, attention), plots.throughput).run(arguments, rows)


if __name__ == "__main__":
    main()
