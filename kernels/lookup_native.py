"""bf16 has only 65,536 values, so on a CPU a costly elementwise function is faster as a table of its results."""

from collections.abc import Callable

import torch
from torch import Tensor

from mi_fast.kernels.checks import tracks_gradients
from mi_fast.kernels.native import array, dense, extension

_BFLOAT16_VALUES = 1 << 16


class Tabulated:
    """Stands in for `function`, which still serves other types and devices, and whatever needs a gradient."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self._function = function
        every_value = torch.arange(_BFLOAT16_VALUES).to(torch.uint16).view(torch.bfloat16)
        self._table = dense(function(every_value))

    def __call__(self, x: Tensor) -> Tensor:
        if x.dtype != torch.bfloat16 or not x.is_cpu or tracks_gradients(x):
            return self._function(x)
        out = x.new_empty(x.shape)
        extension().lookup(dense(x).reshape(-1), self._table, array(out).reshape(-1))
        return out
