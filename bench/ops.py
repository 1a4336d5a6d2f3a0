"""Each op's Triton kernel against torch.compile and the eager reference, forward and (where it has one) backward.

    python bench/ops.py [--ops gelu_norm,residual_norm] [--json FILE]

A GPU runs OFA-large's shapes in bf16, as CUDA graphs; a CPU runs small ones in fp32. Results are checked before they
are timed. A star marks the back end that runs until the start-up trials have chosen one.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from bench import timing
from mi_fast.kernels import backend, case_sets, cases
from mi_fast.kernels.cases import Case
from mi_fast.kernels.fp8_linear import MIN_CAPABILITY, fp8_linear
from mi_fast.kernels.modes import Backend
from mi_fast.kernels.verify import compare
from mi_fast.runtime.console import print_table

BACKENDS: tuple[Backend, ...] = "reference", "compiled", "triton"
FAILED = "failed"
FP8_TOLERANCE = 0.1  # e5m2 keeps two bits of mantissa, which gives gradients a relative error of about 0.06.


def linear_cases(rows: int, inputs: int, outputs: int) -> list[Case]:
    """FP8, and beside it the plain product that it has to beat."""
    label = f"{rows} x {inputs} x {outputs}"
    shapes = [(rows, inputs), (outputs, inputs), (outputs,)]
    return [
        Case("fp8_linear", label, fp8_linear, shapes),
        Case("fp8_linear", f"{label}, without FP8", F.linear, shapes),
    ]


def cases_for(device: torch.device) -> list[Case]:
    if device.type == "cuda":
        return [
            *case_sets.ofa_large_cases(),
            *linear_cases(rows=20480, inputs=1024, outputs=4096),
            *linear_cases(rows=20480, inputs=4096, outputs=1024),
        ]
    return [
        cases.cross_attention_case([8] * 16, [64] * 16, heads=4, width=32, bias_height=8),
        cases.absorbed_attention_case([8] * 16, side=64, heads=4, width=32, padding=3),
        cases.tree_attention_case([2, 3, 4, 6] * 128, pool_rows=512, heads=4, width=32),
        cases.gelu_norm_case(rows=1600, width=512),
        cases.residual_norm_case(rows=1600, width=128, dropout=0.1),
        cases.conv_epilogue_case(batch=8, channels=64, side=16, residual=True),
        cases.pool_epilogue_case(batch=8, channels=64, height=32, width=32),
        cases.bottlenecks_case(batch=8, inputs=64, width=32, side=16, stride=2),
        cases.scale_weights_case([(64, 576)] * 8),
        cases.position_bias_case(heads=4, side=128, grid=8),
        cases.smoothed_loss_case(rows=128, vocabulary_size=2000, smoothing=0.1),
        cases.option_logprobs_case(nodes=128, edges=256, vocabulary_size=2000, width=128),
        *linear_cases(rows=1600, inputs=128, outputs=512),
    ]


def obstacle(case: Case, name: Backend, device: torch.device) -> str | None:
    if case.op not in backend.IMPLEMENTED[name] or (case.call is F.linear and name != "reference"):
        return "-"
    if name == "triton" and device.type != "cuda":
        return "needs a GPU"
    if case.call is fp8_linear and device.type == "cuda" and torch.cuda.get_device_capability(device) < MIN_CAPABILITY:
        return "needs a newer GPU"
    return None


def is_right(case: Case, device: torch.device, dtype: torch.dtype) -> bool:
    case = case.repeatable or case
    results = case.run(case.inputs(device, dtype))
    if case.op != "fp8_linear":
        return compare(case, results, device, dtype).passed
    plain = Case(case.op, case.label, F.linear, case.shapes)
    exact = plain.run(plain.inputs(device, torch.float32))
    return all((got - want).norm() <= FP8_TOLERANCE * want.norm() for got, want in zip(results, exact))


def run(case: Case, name: Backend, device: torch.device, runs: int) -> dict[str, Any]:
    if note := obstacle(case, name, device):
        return {"note": note}
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    with backend.use(name):
        if not is_right(case, device, dtype):
            return {"note": "wrong"}
        inputs = case.inputs(device, dtype)
        upstream = case.upstream(case.outputs(inputs))

        def work() -> object:
            return case.run(inputs, upstream)

        peak_mb = timing.peak_megabytes(work, device)
        return {**asdict(timing.measure(timing.graphed(work, device), device, runs=runs)), "peak_mb": peak_mb}


def noting_failure(measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Time on a GPU is scarce, so one case's error must not cost the others' results."""
    try:
        return measure()
    except Exception as error:  # Compilers and libraries raise classes of their own.
        return {"note": f"{FAILED}: {type(error).__name__}: {' '.join(str(error).split())[:100]}"}


def cell(result: dict[str, Any], is_default: bool) -> str:
    if "note" in result:
        return result["note"]
    memory = "" if result["peak_mb"] is None else f", {result['peak_mb']:.0f} MB"
    time = timing.Timing(result["median_ms"], result["spread_ms"], result["runs"])
    star = " *" if is_default else ""
    return f"{time}{memory}{star}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ops", type=lambda text: text.split(","), default=list(backend.GPU_DEFAULTS))
    parser.add_argument("--json", type=Path, help="also write the results to this file, after each case")
    parser.add_argument("--runs", type=int, default=20, help="timed runs of each back end")
    arguments = parser.parse_args()
    if unknown := set(arguments.ops) - set(backend.GPU_DEFAULTS):
        parser.error(f"unknown ops {sorted(unknown)}; the ops are {', '.join(backend.GPU_DEFAULTS)}")
    device = timing.default_device()
    print(f"{timing.environment_line(device)}\n")
    rows = []
    table = []
    for case in cases_for(device):
        if case.op not in arguments.ops:
            continue
        results = {name: noting_failure(partial(run, case, name, device, arguments.runs)) for name in BACKENDS}
        default = backend.choose(case.op, device)
        table.append([case.op, case.label, *(cell(results[name], name == default) for name in BACKENDS)])
        rows += [{"op": case.op, "case": case.label, "backend": name, **results[name]} for name in BACKENDS]
        if arguments.json:
            timing.save(arguments.json, device, rows)
    print_table(["op", "case", *(f"{name}, ms" for name in BACKENDS)], table)
    if any(row.get("note", "").startswith(("wrong", FAILED)) for row in rows):
        sys.exit("some cases were wrong or failed, and were not timed")


if __name__ == "__main__":
    main()
