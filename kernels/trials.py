"""Checks and times each back end of an op on one case."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from mi_fast.kernels import backend, internals
from mi_fast.kernels.cases import Case
from mi_fast.kernels.faults import cause_of, is_usable
from mi_fast.kernels.modes import Backend
from mi_fast.kernels.verify import judge

TIMED_RUNS = 5

_CYCLES_PER_SECOND = 2e9  # At least a GPU's clock rate.


class Trial(NamedTuple):
    """Either a time or a fault."""

    ms: float | None = None
    fault: str | None = None
    is_final: bool = True  # False for a fault that may be gone next time, such as a missing compiler.
    lost_device: bool = False  # The process can no longer use the GPU.


def try_case(
    case: Case, back_ends: Sequence[Backend], device: torch.device, dtype: torch.dtype
) -> Iterator[tuple[Backend, Trial]]:
    """Raises only if memory is short, or if the reference itself cannot run."""
    checked = replace(case.repeatable or case, differentiable=case.differentiable)
    inputs = checked.inputs(device, dtype)
    with backend.use("reference"):
        upstream = checked.upstream(checked.outputs(_copies(inputs))) if checked.differentiable else []
        plain = checked.run(_copies(inputs), upstream)
        exact = checked.run(_copies(inputs, torch.float64), [gradient.double() for gradient in upstream])

    def try_back_end() -> Trial:
        # The case itself goes first, as the compiler tunes a function to the first call that it sees.
        timed_inputs = _copies(inputs)
        case.run(timed_inputs, upstream)
        check = judge(case.op, checked.run(_copies(inputs), upstream), exact, plain)
        if not check.passed:
            return Trial(fault=f"is wrong by {check.max_error:.2g} where {check.tolerance:.2g} is allowed")
        return Trial(ms=milliseconds(lambda: case.run(timed_inputs, upstream), device))

    for name in back_ends:
        try:
            with backend.use_for(case.op, name):
                trial = try_back_end()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Compilers, drivers and kernels each raise kinds of their own.
            is_lost = not is_usable(device)
            trial = Trial(fault=f"fails with {cause_of(error)}", is_final=is_lost, lost_device=is_lost)
        yield name, trial


def _copies(inputs: Sequence[Tensor | None], dtype: torch.dtype | None = None) -> list[Tensor | None]:
    """Some ops overwrite their inputs. Indices keep their type."""
    copies: list[Tensor | None] = []
    for tensor in inputs:
        if tensor is not None and tensor.is_floating_point():
            tensor = tensor.detach().to(dtype or tensor.dtype, copy=True).requires_grad_(tensor.requires_grad)
        copies.append(tensor)
    return copies


def milliseconds(run: Callable[[], object], device: torch.device) -> float:
    """The median time of `run`. On a GPU that is the device's time alone, as in a graph, without that of launching."""
    host_seconds = []
    for _ in range(TIMED_RUNS):
        started = time.perf_counter()
        run()
        host_seconds.append(time.perf_counter() - started)
    if device.type != "cuda":
        return 1000 * statistics.median(host_seconds)

    # The device waits this long before each run, so that the host has queued all of it by the time it starts.
    head_start_cycles = int(2 * min(host_seconds) * _CYCLES_PER_SECOND)
    device_ms = []
    with torch.cuda.device(device):
        for _ in range(TIMED_RUNS):
            start = torch.cuda.Event(enable_timing=True)
            end = torch.cuda.Event(enable_timing=True)
            internals.keep_gpu_busy(head_start_cycles)
            start.record()
            run()
            end.record()
            end.synchronize()
            device_ms.append(start.elapsed_time(end))
    return statistics.median(device_ms)
