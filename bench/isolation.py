"""Runs a measurement in a process of its own, so that it has its own memory and compiler, and can fail alone."""

import multiprocessing
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

_SLOW_IMPORTS = ["torch", "torch._dynamo", "deepspeed", "mi_fast.training.run"]

Result = dict[str, Any]
"""Figures, or a "note" that says why there are none."""


def isolated(measure: Callable[..., Result], *arguments: Any) -> Result:
    # Forking saves the imports, but CUDA does not survive it.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
    context.set_forkserver_preload(_SLOW_IMPORTS)
    with ProcessPoolExecutor(1, context) as pool:
        return attempted(lambda: pool.submit(measure, *arguments).result())


def attempted(measure: Callable[[], Result]) -> Result:
    try:
        return measure()
    except Exception as error:  # The other measurements are still worth having.
        return failure(error)


def failure(error: Exception) -> Result:
    traceback.print_exception(error)
    return {"note": f"failed: {type(error).__name__}: {' '.join(str(error).split())[:120]}"}


def resident_megabytes(*, peak: bool) -> float:
    """getrusage would report the parent's peak too."""
    field = "VmHWM:" if peak else "VmRSS:"
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6
