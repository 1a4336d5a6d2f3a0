"""Which implementation each op runs: its plain reference, that reference compiled, its Triton kernel, or its C++."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any, TypeVar, cast, get_args

import torch

from mi_fast.kernels import internals, native
from mi_fast.kernels.modes import Backend, Mode

BROKEN_INTERPRETER = "the interpreter of Triton 3.6 needs numpy below 2.4"

Function = TypeVar("Function", bound=Callable[..., Any])

# What "auto" means on a GPU for an op that has not been settled there. Training and inference settle each op by trials.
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
    "linear": "reference",
    "convolution": "reference",
    "batched_product": "reference",
    "adamw_update": "triton",
    "squared_norm": "reference",
    "absorbed_attention": "reference",
    "pool_epilogue": "reference",
    "bottlenecks": "reference",
    "scale_weights": "reference",
}

# On Intel's processors these stay with torch, whose libraries are tuned for them and use their matrix units.
PRODUCTS = frozenset({"linear", "convolution", "batched_product"})

IMPLEMENTED: dict[Backend, frozenset[str]] = {
    "reference": frozenset(GPU_DEFAULTS),
    "compiled": frozenset({"gelu_norm", "residual_norm", "conv_epilogue", "smoothed_loss", "fp8_linear"}),
    "triton": frozenset(GPU_DEFAULTS) - {"fp8_linear", "squared_norm", *PRODUCTS},
    "native": frozenset(
        {
            "self_attention",
            "cross_attention",
            "tree_attention",
            "gelu_norm",
            "pool_epilogue",
            "residual_norm",
            "adamw_update",
            "squared_norm",
            *PRODUCTS,
        }
    ),
}

_MOST_FUSED_FIRST: tuple[Backend, ...] = ("triton", "native", "compiled", "reference")

# A function is traced for each width, dtype, grad mode and set of optional arguments, which the compiler's own limit
# of 8 would not allow. Python numbers are settings here, so they become constants instead of tensors on the host.
COMPILER_SETTINGS = {"recompile_limit": 128, "specialize_int": True, "specialize_float": True}

# Not thread-local: activation checkpointing runs ops again on autograd's own threads.
_mode: str = "auto"
_settled: dict[tuple[str, str], Backend] = {}  # By op and type of device.
_on_trial: dict[str, Backend] = {}


def mode() -> str:
    return _mode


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


@contextmanager
def use_for(op_name: str, name: Backend) -> Iterator[None]:
    """Has one op run that back end, whatever the mode."""
    _on_trial[op_name] = name
    try:
        yield
    finally:
        del _on_trial[op_name]


def settle(op_name: str, device: torch.device, name: Backend) -> None:
    """Says what "auto" means for the op on that type of device from now on."""
    _settled[op_name, device.type] = name


def settled(device: torch.device) -> dict[str, Backend]:
    return {op_name: name for (op_name, device_type), name in _settled.items() if device_type == device.type}


def candidates(op_name: str, device: torch.device) -> list[Backend]:
    """The op's back ends that can run on `device`, the most fused first."""
    return [name for name in _MOST_FUSED_FIRST if op_name in IMPLEMENTED[name] and not _obstacle(name, device)]


def choose(op_name: str, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Backend:
    """Raises RuntimeError if the chosen back end cannot run: there is no falling back."""
    if isinstance(device, str):
        device = torch.device(device)
    chosen, _ = _decide(op_name, device)
    if chosen == "native" and dtype not in native.DTYPES:
        return "reference"
    return chosen


def describe(device: torch.device | str) -> list[tuple[str, Backend, str]]:
    """(op, back end, reason) for every op."""
    return [(op_name, *_decide(op_name, torch.device(device))) for op_name in GPU_DEFAULTS]


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def interpreter_is_broken() -> bool:
    """With these versions it cannot run a loop whose bound is an argument."""
    return _major_and_minor("triton") <= (3, 6) and _major_and_minor("numpy") >= (2, 4)


def _major_and_minor(package: str) -> tuple[int, int]:
    major, minor, *_ = metadata.version(package).split(".")
    return int(major), int(minor)


def plain(op_name: str, device: torch.device, reference: Function) -> Function:
    """`reference`, compiled if that is the op's back end."""
    if choose(op_name, device) == "compiled":
        return cast(Function, _compile(reference))
    return reference


def _decide(op_name: str, device: torch.device) -> tuple[Backend, str]:
    """The op's back end, and the reason for it."""
    if op_name not in GPU_DEFAULTS:
        raise ValueError(f"unknown op {op_name!r}; the ops are {', '.join(GPU_DEFAULTS)}")
    if op_name in _on_trial:
        return _on_trial[op_name], "on trial"
    if _mode != "auto":
        chosen = cast(Backend, _mode)
        reason = "asked for"
        if op_name not in IMPLEMENTED[chosen]:
            return "reference", f"the op has no {chosen} form"
    elif _settled and (op_name, device.type) in _settled:
        return _settled[op_name, device.type], "proven on this device"
    elif device.type != "cuda":
        return _cpu_default(op_name, device)
    else:
        chosen = GPU_DEFAULTS[op_name]
        reason = "the default on a GPU until trials at a model's shapes choose"
    if obstacle := _obstacle(chosen, device):
        raise RuntimeError(f"{op_name}: {obstacle}")
    return chosen, reason


def _obstacle(name: Backend, device: torch.device) -> str | None:
    """Why that back end cannot run on `device`."""
    needs_triton = name == "triton" or (name == "compiled" and device.type == "cuda")
    if needs_triton and not _triton_installed():
        return f"the {name} back end needs the triton package; or use the mode 'reference'"
    if name == "triton" and device.type == "cpu" and not interpreting():
        return "Triton kernels need a GPU, or TRITON_INTERPRET=1 in the environment"
    if name == "triton" and interpreting() and interpreter_is_broken():
        return BROKEN_INTERPRETER
    if name == "native" and not (device.type == "cpu" and native.is_available()):
        return "the native back end needs a processor with AVX2, on Linux"
    return None


@cache  # A decoded token asks hundreds of times.
def _cpu_default(op_name: str, device: torch.device) -> tuple[Backend, str]:
    if op_name not in IMPLEMENTED["native"]:
        return "reference", "the op has no native form"
    if device.type != "cpu" or not native.is_available():
        return "reference", "there is no native build for this device"
    if op_name in PRODUCTS and native.extension().on_intel:
        return "reference", "torch's products are tuned for this processor"
    return "native", "the default on a CPU"


@cache
def _triton_installed() -> bool:
    return find_spec("triton") is not None


@cache
def _compile(reference: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function of [rows, width] tensors for any number of rows."""
    # With fullgraph, too many variants are an error instead of a quiet return to eager.
    compiled = torch.compile(reference, dynamic=True, fullgraph=True)

    def run(rows: torch.Tensor, *arguments: Any) -> Any:
        internals.mark_static(rows, dim=1)  # Reductions over a known width get much better code.
        with internals.compiler_settings(COMPILER_SETTINGS):
            return compiled(rows, *arguments)

    return run
