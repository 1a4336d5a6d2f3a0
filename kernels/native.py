"""The C++ ops of csrc/cpu: which build this processor runs, and how tensors reach it."""

import importlib
import platform
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

DTYPES = (torch.float32, torch.bfloat16)


def build_name() -> str | None:
    """None where there is no build. It follows torch's own choice, which ATEN_CPU_CAPABILITY can lower."""
    if platform.system() != "Linux":
        return None
    capability = torch.backends.cpu.get_cpu_capability()
    if capability == "AVX512":
        features = torch.cpu.get_capabilities()
        return "avx512_bf16" if features["avx512_bf16"] and features["avx512_vnni"] else "avx512"
    return "avx2" if capability == "AVX2" else None


@cache
def is_available() -> bool:
    return build_name() is not None


@cache
def extension() -> ModuleType:
    return importlib.import_module(f"mi_fast.kernels._cpu_{build_name()}")


def array(tensor: Tensor | None) -> Any:
    """A NumPy view of the tensor. NumPy has no bfloat16, so those values go as their bits."""
    if tensor is None:
        return None
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.uint16).numpy()
    return tensor.numpy(force=tensor.requires_grad)


def dense(tensor: Tensor | None) -> Any:
    """As `array`, for an input, which is copied if it is not contiguous."""
    return array(tensor if tensor is None or tensor.is_contiguous() else tensor.contiguous())
