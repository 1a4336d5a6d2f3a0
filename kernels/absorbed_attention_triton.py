# mypy: disable-error-code="no-untyped-def"
"""Absorbed cross-attention with a backward pass of its own. cuBLAS does the products, and Triton what lies between.

Every product reads and writes the layout that its neighbours use, so nothing is transposed in memory. The states'
two gradients are summed inside a product, and the scale rides on the products too.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.absorbed_attention import Places, SharedSums
from mi_fast.kernels.gradients import GradientSum, new_gradient
from mi_fast.kernels.launch import check_dtype
from mi_fast.kernels.rows_triton import load_fp32

BLOCK = 1024  # Columns at a time: the whole of a usual row.
LOWEST = tl.constexpr(-3e38)


@triton.jit(do_not_specialize_on_alignment=["index_ptr", "inverse_ptr"])
def move_rows(x_ptr, index_ptr, inverse_ptr, bias_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    source = row
    mask = column < width
    if index_ptr is not None:
        source = tl.load(index_ptr + row)
        mask = mask & (tl.load(inverse_ptr + source) == row)  # An empty slot or a padding row is not pointed back at.
    out = load_fp32(x_ptr + source * width + column, mask)
    if bias_ptr is not None:
        out += load_fp32(bias_ptr + column, mask)
    tl.store(out_ptr + row * width + column, out, mask=column < width)


@triton.jit
def _biased_scores(scores_ptr, bias_ptr, column, side, scale):
    mask = column < side
    return tl.where(mask, load_fp32(scores_ptr + column, mask) * scale + load_fp32(bias_ptr + column, mask), LOWEST)


@triton.jit
def biased_softmax_forward(scores_ptr, bias_ptr, weights_ptr, side, scale, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * side
    top = tl.full([], LOWEST, tl.float32)
    total = tl.zeros([], tl.float32)
    for first in range(0, side, BLOCK):
        scores = _biased_scores(scores_ptr + start, bias_ptr + start, first + tl.arange(0, BLOCK), side, scale)
        new_top = tl.maximum(top, tl.max(scores))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(scores - new_top))
        top = new_top
    for first in range(0, side, BLOCK):
        column = first + tl.arange(0, BLOCK)
        scores = _biased_scores(scores_ptr + start, bias_ptr + start, column, side, scale)
        tl.store(weights_ptr + start + column, tl.exp(scores - top) / total, mask=column < side)


@triton.jit
def biased_softmax_backward(dweights_ptr, weights_ptr, dscores_ptr, dbias_ptr, side, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * side
    terms = tl.zeros([BLOCK], tl.float32)
    for first in range(0, side, BLOCK):
        column = first + tl.arange(0, BLOCK)
        dweights = load_fp32(dweights_ptr + start + column, column < side)
        terms += dweights * load_fp32(weights_ptr + start + column, column < side)
    mean = tl.sum(terms)
    for first in range(0, side, BLOCK):
        column = first + tl.arange(0, BLOCK)
        dweights = load_fp32(dweights_ptr + start + column, column < side)
        dscores = (dweights - mean) * load_fp32(weights_ptr + start + column, column < side)
        tl.store(dscores_ptr + start + column, dscores, mask=column < side)
        if dbias_ptr is not None:
            dbias = load_fp32(dbias_ptr + start + column, column < side) + dscores
            tl.store(dbias_ptr + start + column, dbias, mask=column < side)


def _moved(x: Tensor, index: Tensor | None, inverse: Tensor | None, bias: Tensor | None = None) -> Tensor:
    """x[index] + bias, and zeros in the rows that `inverse` does not lead back to."""
    if index is None and bias is None:
        return x
    rows = len(x) if index is None else len(index)
    out = x.new_empty(rows, *x.shape[1:])
    width = x.shape[1:].numel()
    move_rows[rows, triton.cdiv(width, BLOCK)](x, index, inverse, bias, out, width=width, BLOCK=BLOCK)
    return out


def _by_head(rows: Tensor) -> Tensor:
    return rows.transpose(0, 1)


def _per_head_product(rows: Tensor, matrices: Tensor) -> Tensor:
    """[slots, H, inputs] times [H, inputs, outputs], to contiguous [slots, H, outputs]."""
    out = rows.new_empty(*rows.shape[:2], matrices.shape[2])
    torch.bmm(_by_head(rows), matrices, out=_by_head(out))
    return out


class AbsorbedAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        kv_weight: Tensor,
        kv_bias: Tensor,
        states: Tensor,
        bias: Tensor,
        places: Places | None,
        scale: float,
        sums: SharedSums | None,
    ) -> Tensor:
        check_dtype("absorbed_attention", q)
        _, heads, head_width = q.shape
        samples, side, width = states.shape
        rows = None if places is None else places.rows.contiguous()
        slots = None if places is None else places.slots.contiguous()
        key_weight, value_weight = kv_weight.reshape(2, heads, head_width, width)
        value_bias = kv_bias[heads * head_width :].contiguous()

        q = _moved(q.contiguous(), index=rows, inverse=slots)
        wide = _per_head_product(q, key_weight).view(samples, -1, width)
        scores = wide @ states.mT
        weights = torch.empty_like(scores)
        biased_softmax_forward[(len(q) * heads,)](
            scores, bias.contiguous(), weights, side=side, scale=float(scale), BLOCK=BLOCK
        )
        summed = (weights @ states).view(-1, heads, width)
        attended = _per_head_product(summed, value_weight.mT)

        ctx.scale = scale
        ctx.sums = sums
        ctx.save_for_backward(q, kv_weight, states, wide, weights, summed, rows, slots)
        return _moved(attended, index=slots, inverse=rows, bias=value_bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        q, kv_weight, states, wide, weights, summed, rows, slots = ctx.saved_tensors
        _, heads, head_width = q.shape
        samples, side, width = states.shape
        key_weight, value_weight = kv_weight.reshape(2, heads, head_width, width)

        sums = ctx.sums or SharedSums(states=GradientSum(), bias=GradientSum())

        dattended = _moved(dout.contiguous(), index=rows, inverse=slots)
        dsummed = _per_head_product(dattended, value_weight).view(samples, -1, width)
        dweights = dsummed @ states.mT
        dscores = torch.empty_like(dweights)
        biased_softmax_backward[(len(q) * heads,)](dweights, weights, dscores, sums.bias.total, side=side, BLOCK=BLOCK)
        if sums.bias.total is None:  # The first layer starts the sum. For the others, the kernel has added to it.
            sums.bias.total = dscores
        dwide = torch.empty_like(wide).baddbmm_(dscores, states, beta=0, alpha=ctx.scale).view(-1, heads, width)
        dq = _moved(_per_head_product(dwide, key_weight.mT), index=slots, inverse=rows)

        # The states served twice: as values, and as keys.
        dstates = sums.states.total
        dstates = weights.mT @ dsummed if dstates is None else dstates.baddbmm_(weights.mT, dsummed)
        sums.states.total = dstates.baddbmm_(dscores.mT, wide, alpha=ctx.scale)

        dkv_weight = new_gradient(kv_weight)
        dkey_weight, dvalue_weight = dkv_weight.view(2, heads, head_width, width)
        torch.bmm(_by_head(q).mT, _by_head(dwide), out=dkey_weight)
        torch.bmm(_by_head(dattended).mT, _by_head(summed), out=dvalue_weight)
        dkv_bias = dout.new_zeros(2, heads, head_width)
        torch.sum(dattended, 0, out=dkv_bias[1])
        if ctx.sums:  # The sums hand the gradients of the states and the bias to autograd themselves.
            return dq, dkv_weight, dkv_bias.flatten(), None, None, None, None, None
        return dq, dkv_weight, dkv_bias.flatten(), dstates, dscores, None, None, None
