"""Self-attention and cross-attention on a CPU. Only the inputs are kept for the backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.native import array, dense, extension
from mi_fast.kernels.segments import Segments


def _split(first: Tensor, kv: Tensor | None) -> list[Any]:
    """q, k and v as arrays, from contiguous qkv, or from q and kv."""
    if kv is None:
        return list(array(first).swapaxes(0, 1))
    return [array(first), *array(kv).swapaxes(0, 1)]


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        first: Tensor,
        kv: Tensor | None,
        bias: Tensor,
        bias_rows: Tensor | None,
        queries: Segments,
        keys: Segments,
        scale: float,
        causal: bool,
    ) -> Tensor:
        """`first` is qkv where `kv` is None, else q."""
        first = first.contiguous()
        kv = None if kv is None else kv.contiguous()
        bias = bias.to(first.dtype).contiguous()
        ctx.settings = dense(bias_rows), dense(queries.starts), dense(keys.starts), dense(keys.offsets), scale, causal
        out = first.new_empty(len(first), *first.shape[-2:])
        extension().Attention(*_split(first, kv), array(bias), *ctx.settings).forward(array(out))
        ctx.save_for_backward(first, kv, bias)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        first, kv, bias = ctx.saved_tensors
        dfirst = torch.empty_like(first)
        dkv = None if kv is None else torch.empty_like(kv)
        dbias = torch.empty_like(bias)
        attention = extension().Attention(*_split(first, kv), array(bias), *ctx.settings)
        attention.backward(dense(upstream), *_split(dfirst, dkv), array(dbias))
        return dfirst, dkv, dbias, None, None, None, None, None
