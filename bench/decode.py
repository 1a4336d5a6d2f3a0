"""Evaluation, exact option ranking and one-row latency: ours against the plain OFA, batched and with a cache.

    python bench/decode.py [--grid NAME ... | --case CASE ...] [--json FILE] [--update-docs]

A case is KIND SIZE/PIXELS/COUNT, then `compiled` to time the plain OFA's compiled form too:

    evaluation large/384/256 compiled    rows, each with five instructions and four options
    many-options large/384/3129          the options of one row
    four-options large/384/256           rows
    latency large/384/1 compiled         rows in one call

Every side must give the eager plain OFA's answers before it is timed.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from bench import timing
from bench.decode_cases import COMPILED, EAGER, ENCODER, FORCING, GRAPHED, OURS, Bench
from bench.isolation import failure
from bench.reporting import (
    Report,
    Row,
    Table,
    Target,
    add_selection,
    figure,
    lookup,
    milliseconds,
    parser_for,
    ratio,
    selected,
    target_table,
    time_over_ours,
)
from mi_fast.model.architecture import SIZES
from mi_fast.runtime.allocators import tune_allocators

KINDS = {
    "evaluation": Bench.evaluation,
    "many-options": Bench.many_options,
    "four-options": Bench.four_options,
    "latency": Bench.latency,
}
GPU_GRIDS = {
    "evaluation": ["evaluation large/384/256 compiled"],
    "ranking": ["many-options large/384/3129", "four-options large/384/256"],
    "latency": ["latency large/384/1 compiled", "latency base/480/1"],
}
CPU_GRIDS = {
    "tiny": ["evaluation tiny/256/2 compiled", "many-options tiny/256/3129", "four-options tiny/256/4"],
    "latency": [f"latency {size}/384/1" for size in ("tiny", "medium", "base", "large")],
    "large": ["evaluation large/384/1", "many-options large/384/3129", "four-options large/384/2"],
}
RUNS = 3


class Case(NamedTuple):
    name: str
    kind: str
    size: str
    image_size: int
    amount: int
    compiles: bool

    @staticmethod
    def parse(name: str) -> "Case":
        if not (found := re.fullmatch(rf"({'|'.join(KINDS)}) ({'|'.join(SIZES)})/(\d+)/([1-9]\d*)( compiled)?", name)):
            sys.exit(f"{name}: a case is {'|'.join(KINDS)} SIZE/PIXELS/COUNT [compiled]")
        return Case(name, found[1], found[2], int(found[3]), int(found[4]), bool(found[5]))


def measure_cases(cases: Sequence[Case], root: Path, runs: int) -> Iterator[Row]:
    bench_of = lru_cache(1)(lambda size, image_size: Bench(root, size, image_size, runs))
    for case in cases:
        try:
            bench = bench_of(case.size, case.image_size)
            bench.compiles = case.compiles
            for side, result in KINDS[case.kind](bench, case.amount):
                yield {"case": case.name, "side": side} | result
        except Exception as error:  # The other cases are still worth having.
            yield {"case": case.name, "side": "the rest"} | failure(error)


def _targets(rows: Sequence[Row], name: str, on_gpu: bool) -> list[Target]:
    case = Case.parse(name)

    def lead(side: str, bound: float) -> Target:
        return Target(f"{name}: {side} / ours", time_over_ours(rows, name, side), bound)

    if case.kind == "evaluation":
        return [lead(EAGER, 5), lead(COMPILED, 2)]
    if case.kind == "many-options":
        return [lead(FORCING, 20)]
    if case.kind == "four-options":
        overhead = ratio(lookup(rows, name, OURS), lookup(rows, name, ENCODER))
        return [Target(f"{name}: ours / {ENCODER}", overhead, 1.1, is_ceiling=True)]
    if on_gpu:
        return [Target(f"{name}: {GRAPHED}, ms", lookup(rows, name, GRAPHED), 25, is_ceiling=True)]
    return [lead(EAGER, 1)]


def tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    cells = [
        [
            row["case"],
            row["side"] + (f" ({row['remark']})" if "remark" in row else ""),
            milliseconds(row),
            figure(time_over_ours(rows, row["case"], row["side"])),
        ]
        for row in rows
    ]
    targets = (target for name in dict.fromkeys(row["case"] for row in rows) for target in _targets(rows, name, on_gpu))
    return [Table(("case", "side", "ms", "time / ours"), cells), target_table(targets)]


def main() -> None:
    tune_allocators()  # As the commands do, and for the baselines too.
    grids = GPU_GRIDS if timing.default_device().type == "cuda" else CPU_GRIDS
    parser = parser_for(__doc__)
    add_selection(parser, grids, RUNS)
    arguments = parser.parse_args()
    cases = [Case.parse(name) for name in selected(arguments, grids)]
    with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
        Report("decode", tables).run(arguments, measure_cases(cases, Path(folder), arguments.runs or RUNS))


if __name__ == "__main__":
    main()
