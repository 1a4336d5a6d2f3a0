"""A linear layer."""

import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.checks import expect
from mi_fast.kernels.packed_weights import PackedWeights
from mi_fast.kernels.product_native import product


def linear(x: Tensor, weight: Tensor | PackedWeights, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. x: [N, K]; weight: [O, K]; bias: [O]. Packed weights are for inference on a CPU."""
    expect("x", x, (None, weight.shape[1]))
    if isinstance(weight, PackedWeights) or backend.choose("linear", x.device, x.dtype) == "native":
        return product(x, weight, bias)
    return F.linear(x, weight, bias)
