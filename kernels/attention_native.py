"""Self-attention and cross-attention on a CPU. Only the inputs are kept for the backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.native import array, dense, extension
from mi_fast.kernels.segments import Pattern


def _split(q_or_qkv: Tensor, kv: Tensor | None) -> list[Any]:
    """q, k and v as arrays, from contiguous qkv, or from q and kv."""
    if kv is None:
        return list(array(q_or_qkv).swapaxes(0, 1))
    return [array(q_or_qkv), *array(kv).swapaxes(0, 1)]


def _bound_to(q_or_qkv: Tensor, kv: Tensor | None, bias: Tensor, pattern: Pattern) -> Any:
    """The C++ object that runs either pass on these inputs."""
    return extension().Attention(
        *_split(q_or_qkv, kv),
        array(bias),
        dense(pattern.bias_rows),
        dense(pattern.queries.starts),
        dense(pattern.keys.starts),
        dense(pattern.keys.offsets),
        pattern.scale,
        pattern.causal,
    )


class Attention(torch.autograd.Function):
    """Self-attention takes qkv and no `kv`."""

    @staticmethod
    def forward(ctx: Any, q_or_qkv: Tensor, kv: Tensor | None, bias: Tensor, pattern: Pattern) -> Tensor:
        q_or_qkv = q_or_qkv.contiguous()
        kv = None if kv is None else kv.contiguous()
        bias = bias.to(q_or_qkv.dtype).contiguous()
        out = q_or_qkv.new_empty(len(q_or_qkv), *q_or_qkv.shape[-2:])
        _bound_to(q_or_qkv, kv, bias, pattern).forward(array(out))
        ctx.pattern = pattern
        ctx.save_for_backward(q_or_qkv, kv, bias)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        q_or_qkv, kv, bias = ctx.saved_tensors
        dq_or_dqkv = torch.empty_like(q_or_qkv)
        dkv = None if kv is None else torch.empty_like(kv)
        dbias = torch.empty_like(bias)
        attention = _bound_to(q_or_qkv, kv, bias, ctx.pattern)
        attention.backward(dense(upstream), *_split(dq_or_dqkv, dkv), array(dbias))
        return dq_or_dqkv, dkv, dbias, None
