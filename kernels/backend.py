"""Which implementation each op runs: its plain reference, that reference compiled, or its Triton kernel."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any, Literal, TypeVar, cast, get_args

import torch

BROKEN_INTERPRETER = "the interpreter of Triton 3.6 needs numpy below 2.4"

Mode = Literal["auto", "triton", "reference"]
Backend = Literal["reference", "compiled", "triton"]
Function = TypeVar("Function", bound=Callable[..., Any])

# What "auto" means on a GPU. Switch an op to "triton" once its kernel has passed the GPU tests and won in bench/ops.py.
GPU_DEFAULTS: dict[str, Backend] = {
    "self_attention": "triton",
    "cross_attention": "triton",
    "tree_attention": "reference",
    "gelu_norm": "compiled",
    "residual_norm": "compiled",
    "conv_epilogue": "compiled",
    "position_bias": "reference",
    "smoothed_loss": "compiled",
    "option_logprobs": "reference",
    "fp8_linear": "compiled",
}

IMPLEMENTED: dict[Backend, frozenset[str]] = {
    "reference": frozenset(GPU_DEFAULTS),
    "compiled": frozenset({"gelu_norm", "residual_norm", "conv_epilogue", "smoothed_loss", "fp8_linear"}),
    "triton": frozenset(GPU_DEFAULTS) - {"fp8_linear"},
}

# A function is traced for each width, dtype, grad mode and set of optional arguments, which the compiler's own limit
# of 8 would not allow. Python numbers are settings here, so they become constants instead of tensors on the host.
COMPILER_SETTINGS = {"recompile_limit": 128, "specialize_int": True, "specialize_float": True}

# Not thread-local: activation checkpointing runs ops again on autograd's own threads.
_mode: str = "auto"


def set_mode(mode: Mode | Backend) -> None:
    """Sets the mode for the process. Naming a back end asks for it in every op that has one."""
    global _mode
    if mode != "auto" and mode not in IMPLEMENTED:
        raise ValueError(f"unknown kernel mode {mode!r}; choose from {', '.join(get_args(Mode))}")
    _mode = mode


@contextmanager
def use(mode: Mode | Backend) -> Iterator[None]:
    previous = cast(Mode, _mode)
    set_mode(mode)
    try:
        yield
    finally:
        set_mode(previous)


def choose(op_name: str, device: torch.device | str) -> Backend:
    """Raises RuntimeError if the chosen back end cannot run: there is no falling back."""
    return _decide(op_name, torch.device(device))[0]


def describe(device: torch.device | str) -> list[tuple[str, Backend, str]]:
    """(op, back end, reason) for every op."""
    return [(op_name, *_decide(op_name, torch.device(device))) for op_name in GPU_DEFAULTS]


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def interpreter_is_broken() -> bool:
    """With these versions it cannot run a loop whose bound is an argument."""
    triton, numpy = (tuple(map(int, metadata.version(name).split(".")[:2])) for name in ("triton", "numpy"))
    return triton <= (3, 6) and numpy >= (2, 4)


def plain(op_name: str, device: torch.device, reference: Function) -> Function:
    """`reference`, compiled if that is the op's back end."""
    return cast(Function, _compile(reference)) if choose(op_name, device) == "compiled" else reference


def _decide(op_name: str, device: torch.device) -> tuple[Backend, str]:
    if op_name not in GPU_DEFAULTS:
        raise ValueError(f"unknown op {op_name!r}; the ops are {', '.join(GPU_DEFAULTS)}")
    if _mode != "auto":
        chosen, reason = cast(Backend, _mode), "asked for"
        if op_name not in IMPLEMENTED[chosen]:
            return "reference", f"the op has no {chosen} form"
    elif device.type != "cuda":
        return "reference", "the default without a GPU"
    else:
        chosen, reason = GPU_DEFAULTS[op_name], "the default on a GPU"
        if chosen != "triton" and op_name in IMPLEMENTED["triton"]:
            reason += ", as its Triton kernel has not been measured on one"
    if (chosen == "triton" or (chosen == "compiled" and device.type == "cuda")) and not _triton_installed():
        raise RuntimeError(f"{op_name}: the {chosen} back end needs the triton package; or use the mode 'reference'")
    if chosen == "triton" and device.type == "cpu" and not interpreting():
        raise RuntimeError(f"{op_name}: Triton kernels need a GPU, or TRITON_INTERPRET=1 in the environment")
    if chosen == "triton" and interpreting() and interpreter_is_broken():
        raise RuntimeError(f"{op_name}: {BROKEN_INTERPRETER}")
    return chosen, reason


@cache
def _triton_installed() -> bool:
    return find_spec("triton") is not None


@cache
def _compile(reference: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function of [rows, width] tensors for any number of rows."""
    # With fullgraph, too many variants are an error instead of a quiet return to eager.
    compiled = torch.compile(reference, dynamic=True, fullgraph=True)

    def run(rows: torch.Tensor, *arguments: Any) -> Any:
        torch._dynamo.mark_static(rows, 1)  # Reductions over a known width get much better code.
        with torch._dynamo.config.patch(COMPILER_SETTINGS):
            return compiled(rows, *arguments)

    return run
