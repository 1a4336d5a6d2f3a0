"""The middle of a feed-forward block: the first product's bias, GELU and LayerNorm."""

import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels import backend, gelu_norm_native
from mi_fast.kernels.checks import expect

EPS = 1e-5


def gelu_norm(x: Tensor, x_bias: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """LayerNorm(gelu_erf(x + x_bias)). x: [N, C]; the others: [C]."""
    expect("x", x, (None, None))
    for name, vector in (("x_bias", x_bias), ("weight", weight), ("bias", bias)):
        expect(name, vector, (x.shape[1],))
    chosen = backend.choose("gelu_norm", x.device, x.dtype)
    if chosen == "native":
        return gelu_norm_native.GeluNorm.apply(x, x_bias, weight, bias, EPS)
    if chosen == "triton":
        from mi_fast.kernels.gelu_norm_triton import GeluNorm

        return GeluNorm.apply(x, x_bias, weight, bias, EPS)
    return backend.plain("gelu_norm", x.device, reference)(x, x_bias, weight, bias)


def reference(x: Tensor, x_bias: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(F.gelu(x + x_bias), x.shape[1:], weight, bias, EPS)
