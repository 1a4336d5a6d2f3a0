"""This process's device and precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import cast, get_args

import torch

from mi_fast.kernels import backend
from mi_fast.kernels.modes import Mode
from mi_fast.runtime.choices import FloatPrecision, Precision
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# Fixes what "auto" means on a CPU, for results that must not depend on the processor.
CPU_PRECISION_VARIABLE = "MI_FAST_CPU_PRECISION"

# The first GPUs with tensor cores for each type.
_BF16_CAPABILITY = (8, 0)
_FP16_CAPABILITY = (7, 0)


def local_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    return torch.device("cuda", torch.cuda.current_device())


def cpu_has_bf16() -> bool:
    """Whether the processor multiplies in bf16 itself. Emulated, bf16 is slower than fp32."""
    capabilities = torch.cpu.get_capabilities()
    has_instructions = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return bool(has_instructions) and torch.backends.mkldnn.is_available()


def automatic_precision(device: torch.device) -> tuple[FloatPrecision, str | None]:
    """What "auto" means on `device`, and why. There is no reason to give where the user has fixed it."""
    if device.type == "cuda":
        capability = torch.cuda.get_device_capability(device)
        if capability >= _BF16_CAPABILITY:
            return "bf16", "this GPU has bf16 instructions"
        if capability >= _FP16_CAPABILITY:
            return "fp16", "this GPU has fp16 instructions and none for bf16"
        return "fp32", "this GPU has no tensor cores"
    if fixed := os.environ.get(CPU_PRECISION_VARIABLE):
        if fixed not in DTYPES:
            raise UserError(f"{CPU_PRECISION_VARIABLE} is one of {', '.join(DTYPES)}, not {fixed!r}")
        return cast(FloatPrecision, fixed), None
    if device.type == "cpu" and cpu_has_bf16():
        return "bf16", "this processor has bf16 instructions"
    return "fp32", "this processor has no bf16 instructions"


def resolve_precision(precision: Precision, device: torch.device) -> Precision:
    """Refuses what `device` cannot run, and says what "auto" came to."""
    if precision not in get_args(Precision):
        raise UserError(f"precision is one of {', '.join(get_args(Precision))}, not {precision!r}")
    if precision == "int8" and device.type != "cpu":
        raise UserError(f"precision int8 is for inference on a CPU, and the device is {device}; use auto")
    if precision != "auto":
        return precision
    chosen, reason = automatic_precision(device)
    if reason:
        _say_once(f"Precision: {chosen}, as {reason}.")
    return chosen


@cache
def _say_once(message: str) -> None:
    say(message)


def activation_dtype(precision: Precision) -> torch.dtype:
    """For a resolved precision. Under int8, this is the type of everything but the quantised products."""
    if precision == "int8":
        return torch.bfloat16 if cpu_has_bf16() else torch.float32
    return DTYPES[precision]


def select_kernels(mode: Mode, device: torch.device) -> None:
    """Refuses now what would fail at the first op."""
    backend.set_mode(mode)
    try:
        backend.describe(device)
    except RuntimeError as error:
        raise UserError(f"kernels={mode}: {error}") from None


@contextmanager
def tuning_convolutions(enabled: bool) -> Iterator[None]:
    """Has cuDNN time its algorithms for each new shape, which pays only where there are few shapes."""
    previous = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = previous or enabled
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous


def local_cores() -> int:
    """This rank's share of the machine's cores."""
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)
    return max(_usable_cores() // ranks_here, 1)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def is_out_of_memory(error: BaseException) -> bool:
    """The CPU's allocator, cuBLAS and cuDNN report it as a plain RuntimeError."""
    signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turns running out of memory into a message that says what to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise UserError(f"out of memory; {advice}") from None
        raise
