"""Evaluation, exact option ranking and one-row latency: ours against the plain OFA, batched and with a cache.

    python bench/decode.py [--grid NAME ... | --case CASE ...] [--cache FOLDER] [--json FILE] [--update-docs]

A case is KIND SIZE/PIXELS/COUNT, then `compiled` to time the plain OFA's compiled form too, then `int8` to time ours
with precision=int8 too:

    evaluation large/384/256 compiled    rows, each with five instructions and four options
    many-options large/384/3129          the options of one row, all of them scored
    four-options large/384/256           rows
    latency base/384/1 compiled int8     rows in one call, each with a short answer
    encoder base/384/1 int8              the ResNet and the encoder, against ONNX Runtime and OpenVINO on a CPU

Each case runs in a process of its own. The plain OFA runs in the precision that ours takes by default.
Before it is timed, every side must give the eager plain OFA's answers on two photos, and those must differ.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from collections.abc import Iterator, Sequence

from bench import timing, workloads
from bench.decode_cases import CPU_GRIDS, GPU_GRIDS, SIDES, Case, targets
from bench.decode_measure import Plan, answer_sides
from bench.encoder_measure import encoder_sides
from bench.isolation import isolated_sides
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
from mi_fast.runtime.errors import UserError

RUNS = 3


def measure_cases(cases: Sequence[Case], plan: Plan) -> Iterator[Row]:
    for case in cases:
        measure = encoder_sides if case.kind == "encoder" else answer_sides
        for side, result in isolated_sides(measure, case, plan):
            yield {"case": case.name, "side": side} | result


def tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    cells = [
        [row["case"], side_label(row), milliseconds(row), figure(time_over_ours(rows, row["case"], row["side"]))]
        for row in rows
    ]
    cases = map(Case.parse, dict.fromkeys(row["case"] for row in rows))
    judged = [target for case in cases for target in targets(rows, case, on_gpu)]
    return [Table(("case", "side", "ms", "time / ours"), cells), target_table(judged)]


def main() -> None:
    grids = GPU_GRIDS if timing.default_device().type == "cuda" else CPU_GRIDS
    parser = parser_for(__doc__)
    add_selection(parser, grids, SIDES, RUNS)
    arguments = parser.parse_args()
    try:
        cases = [Case.parse(name) for name in selected(arguments, grids)]
    except UserError as error:
        parser.error(str(error))
    with workloads.work_folder(arguments.cache) as root:
        plan = Plan(root, runs=arguments.runs or RUNS, skipped=arguments.skip, checks=not arguments.unchecked)
        Report("decode", tables).run(arguments, measure_cases(cases, plan))


if __name__ == "__main__":
    main()
