"""Runs a measurement in a process of its own, so that it has its own memory and compiler, and can fail alone."""

import multiprocessing
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from mi_fast.runtime.allocators import tune_allocators

_SLOW_IMPORTS = ["torch", "torch._dynamo", "deepspeed", "mi_fast.training.run"]

Result = dict[str, Any]
"""Figures, or a "note" that says why there are none."""

Sides = Iterator[tuple[str, Result]]
THE_REST = "the rest"  # Stands for the sides that a failure kept from being measured.


def _context() -> Any:
    tune_allocators()  # Some of its settings are read at start-up, from the environment.
    # Forking saves the imports, but CUDA does not survive it.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
    context.set_forkserver_preload(_SLOW_IMPORTS)
    return context


def isolated(measure: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, _context()) as pool:
        return attempted(lambda: pool.submit(measure, *arguments).result())


def _send_sides(sender: Connection, measure: Callable[..., Sides], *arguments: Any) -> None:
    try:
        for side in measure(*arguments):
            sender.send(side)
    except Exception as error:  # The other cases are still worth having.
        sender.send((THE_REST, failure(error)))


def isolated_sides(measure: Callable[..., Sides], *arguments: Any) -> Sides:
    """Several sides in one process. Each arrives as soon as it is measured."""
    context = _context()
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_sides, args=(sender, measure, *arguments))
    process.start()
    sender.close()  # Or the pipe would stay open after the process has ended.
    with receiver, suppress(EOFError):
        while True:
            yield receiver.recv()
    process.join()
    if process.exitcode:
        yield THE_REST, {"note": f"failed: its process ended with the status {process.exitcode}"}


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
