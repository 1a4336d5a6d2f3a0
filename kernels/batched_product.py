"""Products of many small matrices."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels import backend
from mi_fast.kernels.checks import tracks_gradients
from mi_fast.kernels.native import array, extension


def batched_product(a: Tensor, b: Tensor, addend: Tensor | None = None, *, scale: float = 1.0) -> Tensor:
    """scale * a @ b + addend. a: [B, M, K]; b: [B, K, N]; the addend broadcasts to [B, M, N]."""
    is_empty = 0 in (*a.shape, *b.shape)
    if is_empty or backend.choose("batched_product", a.device, a.dtype) != "native":
        return reference(a, b, addend, scale)
    if addend is not None:
        addend = addend.contiguous().expand(*a.shape[:2], b.shape[2])
    run = _Native.apply if tracks_gradients(a, b, addend) else _multiply
    return run(a, b, addend, scale)


def reference(a: Tensor, b: Tensor, addend: Tensor | None, scale: float) -> Tensor:
    if addend is not None:
        return torch.baddbmm(addend, a, b, alpha=scale)
    return a @ b if scale == 1 else a @ b * scale


def _readable(matrices: Tensor) -> Tensor:
    """The C++ reads matrices whose rows or whose columns are contiguous."""
    return matrices if 1 in matrices.stride()[1:] else matrices.contiguous()


def _multiply(a: Tensor, b: Tensor, addend: Tensor | None, scale: float) -> Tensor:
    a = _readable(a)
    b = _readable(b)
    out = a.new_empty(*a.shape[:2], b.shape[2])
    extension().batched_product(array(a), array(b), array(addend), scale, array(out))
    return out


class _Native(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, addend: Tensor | None, scale: float) -> Tensor:
        ctx.scale = scale
        ctx.save_for_backward(a, b)
        return _multiply(a, b, addend, scale)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        wants_a, wants_b, wants_addend, _ = ctx.needs_input_grad
        da = _multiply(upstream, b.mT, addend=None, scale=ctx.scale) if wants_a else None
        db = None
        if wants_b and b.stride(2) == 1:
            db = _multiply(a.mT, upstream, addend=None, scale=ctx.scale)
        elif wants_b:  # In b's own layout, where adding it to other gradients is fast.
            db = _multiply(upstream.mT, a, addend=None, scale=ctx.scale).mT
        daddend = upstream if wants_addend else None
        return da, db, daddend, None
