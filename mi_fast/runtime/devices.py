"""This process's device and precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from mi_fast.kernels import backend
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError

Precision = Literal["auto", "fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def local_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    return torch.device("cuda", torch.cuda.current_device())


def resolve_precision(precision: Precision, device: torch.device) -> Precision:
    if precision not in ("auto", *DTYPES):
        raise UserError(f"precision is one of auto, {', '.join(DTYPES)}, not {precision!r}")
    if precision != "auto":
        return precision
    return "bf16" if device.type == "cuda" else "fp32"


def select_kernels(mode: backend.Mode, device: torch.device) -> None:
    """Refuses now what would fail at the first op."""
    backend.set_mode(mode)
    try:
        chosen = backend.describe(device)
    except RuntimeError as error:
        raise UserError(f"kernels={mode}: {error}") from None
    if device.type == "cuda":
        say("Kernels: " + ", ".join(f"{op} {name}" for op, name, _ in chosen))


def local_cores() -> int:
    """This rank's share of the machine's cores."""
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // ranks_here, 1)


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turns running out of memory into a message that says what to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs):
            raise UserError(f"out of memory; {advice}") from None
        raise
