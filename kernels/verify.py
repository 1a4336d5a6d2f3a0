"""Checks each kernel against its reference, on outputs and gradients.

The reference sets the tolerance: a kernel may be twice as far from a float64 run as the reference is in the same dtype.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.case_sets import awkward_cases, product_cases
from mi_fast.kernels.cases import Case
from mi_fast.kernels.modes import Backend

# Added to the tolerance, in units of the largest value. Where the reference is all but exact, it leaves room for fp32
# sums in another order and for fast exponentials.
FP32_SLACK = 2e-6


class Check(NamedTuple):
    op: str
    max_error: float
    tolerance: float
    passed: bool


def verify(device: torch.device | str, name: Backend = "triton", dtype: torch.dtype | None = None) -> list[Check]:
    """For each op of that back end, the output or gradient that comes closest to its tolerance.

    `dtype` is by default bf16 on a GPU, and fp32 on a CPU. For Triton on a CPU, TRITON_INTERPRET=1 must be in the
    environment before Triton is imported.
    """
    if dtype is None:
        dtype = torch.bfloat16 if torch.device(device).type == "cuda" else torch.float32
    by_op: dict[str, list[Check]] = {}
    for case in [*awkward_cases(), *product_cases()]:
        if case.op not in backend.IMPLEMENTED[name]:
            continue
        with backend.use(name):
            results = case.run(case.inputs(device, dtype))
        by_op.setdefault(case.op, []).append(compare(case, results, device, dtype))
    return [_worst(checks) for checks in by_op.values()]


def compare(case: Case, results: Sequence[Tensor], device: torch.device | str, dtype: torch.dtype) -> Check:
    """Judges what some back end returned for `case.run(case.inputs(device, dtype))`."""
    with backend.use("reference"):
        exact = case.run(case.inputs(device, torch.float64))
        plain = case.run(case.inputs(device, dtype))
    return judge(case.op, results, exact, plain)


def judge(op: str, results: Sequence[Tensor], exact: Sequence[Tensor], plain: Sequence[Tensor]) -> Check:
    """`exact` and `plain` are the reference's results in float64 and in the dtype of `results`."""
    checks = []
    for result, truth, rounded in zip(results, exact, plain, strict=True):
        error = _largest(result - truth) if result.shape == truth.shape else float("inf")
        tolerance = 2 * _largest(rounded - truth) + FP32_SLACK * _largest(truth)
        passed = error <= tolerance and result.dtype == rounded.dtype
        checks.append(Check(op, max_error=error, tolerance=tolerance, passed=passed))
    return _worst(checks)


def _largest(tensor: Tensor) -> float:
    return tensor.abs().max().item() if tensor.numel() else 0.0


def _worst(checks: Sequence[Check]) -> Check:
    """A failed check before any that passed, then the one that uses most of its tolerance."""

    def badness(check: Check) -> tuple[bool, float]:
        used_share = check.max_error / check.tolerance if check.tolerance else 0.0
        return not check.passed, used_share

    return max(checks, key=badness)
