"""The cases that bench/decode.py measures, and the targets that it holds them to."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bench.rates import PRODUCTS
from bench.reporting import Row, Target, fastest, lookup, ratio
from mi_fast.models.ofa.network.architecture import SIZES
from mi_fast.runtime.errors import UserError

OURS = "ours"
OURS_INT8 = "ours, int8"
UNGRAPHED = "ours, no CUDA graphs"
ENCODER = "our encoder alone"

EAGER = "plain, eager"
COMPILED = "plain, compiled"
BASELINES = EAGER, COMPILED

ONNX_FP32 = "ONNX Runtime, fp32"
ONNX_INT8 = "ONNX Runtime, int8"
OPENVINO = "OpenVINO, its own default"
OPENVINO_INT8 = "OpenVINO, int8"
EXPORTS = ONNX_FP32, ONNX_INT8, OPENVINO, OPENVINO_INT8

SIDES = OURS, OURS_INT8, UNGRAPHED, ENCODER, *BASELINES, *EXPORTS

KINDS = "evaluation", "many-options", "four-options", "latency", "encoder"
GPU_GRIDS = {
    "evaluation": ["evaluation large/384/256 compiled"],
    "ranking": ["many-options large/384/3129", "four-options large/384/256"],
    "latency": ["latency large/384/1 compiled", "latency base/480/1"],
}
CPU_GRIDS = {
    "base": [
        "four-options base/384/1 int8",
        "latency base/384/1 compiled int8",
        "evaluation base/384/2 compiled",
        "many-options base/384/3129",
        "encoder base/384/1 int8",
    ],
    "large": ["latency large/384/1 compiled int8", "encoder large/384/1 int8"],
    "small": ["latency tiny/256/1 int8", "evaluation tiny/256/8", "latency medium/256/1 int8"],
}

_CASE = re.compile(rf"({'|'.join(KINDS)}) ({'|'.join(SIZES)})/(\d+)/([1-9]\d*)( compiled)?( int8)?")


class Case(NamedTuple):
    name: str
    kind: str
    size: str
    image_size: int
    amount: int
    compiles: bool
    with_int8: bool

    @staticmethod
    def parse(name: str) -> "Case":
        found = _CASE.fullmatch(name)
        if not found:
            raise UserError(f"{name}: a case is {'|'.join(KINDS)} SIZE/PIXELS/COUNT [compiled] [int8]")
        kind, size, image_size, amount, compiled, int8 = found.groups()
        if kind == "encoder" and (amount != "1" or compiled):
            raise UserError(f"{name}: the encoder is timed on one row, and against exports only")
        return Case(
            name=name,
            kind=kind,
            size=size,
            image_size=int(image_size),
            amount=int(amount),
            compiles=bool(compiled),
            with_int8=bool(int8),
        )


def targets(rows: Sequence[Row], case: Case, on_gpu: bool) -> list[Target]:
    def time_of(side: str) -> float | None:
        return lookup(rows, case.name, side)

    def lead(text: str, sides: Sequence[str], ours: str, bound: float) -> Target:
        return Target(f"{case.name}: {text} / {ours}", ratio(fastest(rows, case.name, sides), time_of(ours)), bound)

    def overhead(side: str, bound: float) -> Target:
        return Target(f"{case.name}: ours / {side}", ratio(time_of(OURS), time_of(side)), bound, is_ceiling=True)

    if case.kind == "encoder":
        return [lead("the fastest export", EXPORTS, OURS_INT8 if case.with_int8 else OURS, 1)]
    if case.kind == "latency" and on_gpu:
        return [Target(f"{case.name}: ours, ms", time_of(OURS), bound=25, is_ceiling=True)]

    is_gpu_evaluation = on_gpu and case.kind == "evaluation"
    found = [lead("the fastest plain loop", BASELINES, OURS, 2 if is_gpu_evaluation else 1)]
    if case.kind == "four-options":
        found.append(overhead(ENCODER, 1.1))
    if case.kind in ("four-options", "latency") and not on_gpu:
        found.append(overhead(PRODUCTS, 1.3))
    if case.with_int8 and case.compiles:
        found.append(lead("the fastest plain loop", BASELINES, OURS_INT8, 2))
    return found
