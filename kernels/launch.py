"""What the launchers of Triton kernels share."""

from functools import cache

import torch
from torch import Tensor

from mi_fast.kernels import backend

# Stands in without a GPU. It is small so that small tests take the loops that large inputs take on a GPU.
INTERPRETER_PROCESSORS = 2


def check_dtype(op_name: str, tensor: Tensor) -> None:
    if tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"{op_name}: the Triton kernel does not take {tensor.dtype}; use the mode 'reference'")
    if tensor.dtype == torch.bfloat16 and backend.interpreting():
        raise ValueError(f"{op_name}: Triton's interpreter computes wrongly in bfloat16; use float32 or float16")


@cache
def processors(device: torch.device) -> int:
    if device.type != "cuda":
        return INTERPRETER_PROCESSORS
    return torch.cuda.get_device_properties(device).multi_processor_count


def contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]
