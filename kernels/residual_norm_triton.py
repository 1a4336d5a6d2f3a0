# mypy: disable-error-code="no-untyped-def"
"""Bias, LayerNorm, dropout, residual sum and the next LayerNorm in one pass each way.

No mask is stored: both passes compute it from a seed. The seed is a device tensor drawn from torch's generator, so it
changes with each replay of a CUDA graph and comes out the same when activation checkpointing runs the op again.

With an inner norm, the backward pass must read the branch anyway. It then rebuilds the stream from that and the
residual, which the op before has kept. So it reads no more than it would, and this stream need not be kept.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.launch import contiguous
from mi_fast.kernels.rows_triton import (
    Tiling,
    column_sums,
    layer_norm,
    layer_norm_again,
    layer_norm_backward,
    load_fp32,
    load_vector,
    store_sums,
    tile_of,
)

norm_kernel = triton.jit(do_not_specialize=["rows"], do_not_specialize_on_alignment=["seed_ptr"])


@triton.jit
def _survivors(seed_ptr, dropout, row, BLOCK_C: tl.constexpr):
    # Philox gives four numbers a call, and its rounds would otherwise cost more than the kernel's loads.
    counter = row[:, None] * (BLOCK_C // 4) + tl.arange(0, BLOCK_C // 4)[None, :]
    a, b, c, d = tl.rand4x(tl.load(seed_ptr), counter)
    uniform = tl.interleave(tl.interleave(a, b), tl.interleave(c, d))
    return uniform >= dropout


@triton.jit
def _drop(tile, survivors, dropout):
    return tl.where(survivors, tile * (1 / (1 - dropout)), 0.0)


@triton.jit
def _load_branch(branch_ptr, bias_ptr, cells, mask):
    x = load_fp32(branch_ptr + cells, mask)
    if bias_ptr is not None:
        x += load_vector(bias_ptr, mask)
    return x


# fmt: off
@norm_kernel
def residual_norm_forward(
    branch_ptr, branch_bias_ptr, residual_ptr, inner_weight_ptr, inner_bias_ptr, outer_weight_ptr, outer_bias_ptr,
    seed_ptr, stream_ptr, normed_ptr, inner_statistics_ptr, outer_statistics_ptr, rows, dropout, eps,
    C: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr,
):
    # fmt: on
    row, cells, mask = tile_of(tl.program_id(0), rows, C, BLOCK_ROWS, BLOCK_C)
    x = _load_branch(branch_ptr, branch_bias_ptr, cells, mask)
    if inner_weight_ptr is not None:
        x = layer_norm(x, inner_weight_ptr, inner_bias_ptr, inner_statistics_ptr, row, rows, mask, eps, C)
    if seed_ptr is not None:
        x = _drop(x, _survivors(seed_ptr, dropout, row, BLOCK_C), dropout)
    if residual_ptr is not None:
        x += load_fp32(residual_ptr + cells, mask)
    # The norm takes the stream as it is stored, which is what the backward pass will see.
    stream = x.to(stream_ptr.dtype.element_ty)
    tl.store(stream_ptr + cells, stream, mask=mask)
    x = stream.to(tl.float32)
    x = layer_norm(x, outer_weight_ptr, outer_bias_ptr, outer_statistics_ptr, row, rows, mask, eps, C)
    tl.store(normed_ptr + cells, x, mask=mask)


# fmt: off
@norm_kernel
def residual_norm_backward(
    dstream_ptr, dnormed_ptr, stream_ptr, branch_ptr, branch_bias_ptr, residual_ptr,
    inner_weight_ptr, inner_bias_ptr, outer_weight_ptr, seed_ptr, inner_statistics_ptr, outer_statistics_ptr,
    dbranch_ptr, dresidual_ptr, sums_ptr, rows, dropout,
    C: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_C: tl.constexpr,
):
    # fmt: on
    outer_dweight = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    outer_dbias = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    inner_dweight = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    inner_dbias = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    dbranch_bias = tl.zeros([BLOCK_ROWS, BLOCK_C], tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(rows, BLOCK_ROWS), tl.num_programs(0)):
        row, cells, mask = tile_of(index, rows, C, BLOCK_ROWS, BLOCK_C)
        if seed_ptr is not None:
            survivors = _survivors(seed_ptr, dropout, row, BLOCK_C)
        if inner_weight_ptr is None:
            stream = load_fp32(stream_ptr + cells, mask)
        else:
            branch = _load_branch(branch_ptr, branch_bias_ptr, cells, mask)
            stream = layer_norm_again(branch, inner_weight_ptr, inner_bias_ptr, inner_statistics_ptr, row, rows, mask)
            if seed_ptr is not None:
                stream = _drop(stream, survivors, dropout)
            if residual_ptr is not None:
                stream += load_fp32(residual_ptr + cells, mask)
            stream = stream.to(dbranch_ptr.dtype.element_ty).to(tl.float32)

        dx = load_fp32(dnormed_ptr + cells, mask)
        outer_dbias += dx
        dx, terms = layer_norm_backward(dx, stream, outer_weight_ptr, outer_statistics_ptr, row, rows, mask, C)
        outer_dweight += terms
        if dstream_ptr is not None:
            dx += load_fp32(dstream_ptr + cells, mask)
        if dresidual_ptr is not None:
            tl.store(dresidual_ptr + cells, dx, mask=mask)
        if seed_ptr is not None:
            dx = _drop(dx, survivors, dropout)
        if inner_weight_ptr is not None:
            inner_dbias += dx
            dx, terms = layer_norm_backward(dx, branch, inner_weight_ptr, inner_statistics_ptr, row, rows, mask, C)
            inner_dweight += terms
        tl.store(dbranch_ptr + cells, dx, mask=mask)
        if branch_bias_ptr is not None:
            dbranch_bias += dx
    store_sums(sums_ptr, 0, outer_dweight, C, BLOCK_C)
    store_sums(sums_ptr, 1, outer_dbias, C, BLOCK_C)
    if inner_weight_ptr is not None:
        store_sums(sums_ptr, 2, inner_dweight, C, BLOCK_C)
        store_sums(sums_ptr, 3, inner_dbias, C, BLOCK_C)
    if branch_bias_ptr is not None:
        store_sums(sums_ptr, 2 if inner_weight_ptr is None else 4, dbranch_bias, C, BLOCK_C)


class _Saved(NamedTuple):
    """What the backward kernel reads of the forward pass, in the order of its arguments."""

    stream: Tensor | None  # Only without an inner norm. With one, it is rebuilt from `branch` and `residual`.
    branch: Tensor | None
    branch_bias: Tensor | None
    residual: Tensor | None
    inner_weight: Tensor | None
    inner_bias: Tensor | None
    outer_weight: Tensor
    seed: Tensor | None
    inner_statistics: Tensor | None
    outer_statistics: Tensor


class ResidualNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        branch: Tensor,
        branch_bias: Tensor | None,
        residual: Tensor | None,
        inner_weight: Tensor | None,
        inner_bias: Tensor | None,
        outer_weight: Tensor,
        outer_bias: Tensor,
        dropout: float,
        seed: Tensor | None,
        eps: float,
    ) -> tuple[Tensor, Tensor]:
        branch = branch.contiguous()
        branch_bias, residual = contiguous(branch_bias, residual)
        inner_weight, inner_bias = contiguous(inner_weight, inner_bias)
        outer_weight = outer_weight.contiguous()
        outer_bias = outer_bias.contiguous()
        has_inner = inner_weight is not None
        rows = len(branch)
        ctx.tiling = Tiling.of("residual_norm", branch)
        ctx.dropout = float(dropout)

        stream = torch.empty_like(branch)
        normed = torch.empty_like(branch)
        outer_statistics = branch.new_empty(rows, 2, dtype=torch.float32)
        inner_statistics = torch.empty_like(outer_statistics) if has_inner else None
        residual_norm_forward[(ctx.tiling.tiles,)](
            branch_ptr=branch,
            branch_bias_ptr=branch_bias,
            residual_ptr=residual,
            inner_weight_ptr=inner_weight,
            inner_bias_ptr=inner_bias,
            outer_weight_ptr=outer_weight,
            outer_bias_ptr=outer_bias,
            seed_ptr=seed,
            stream_ptr=stream,
            normed_ptr=normed,
            inner_statistics_ptr=inner_statistics,
            outer_statistics_ptr=outer_statistics,
            rows=rows,
            dropout=ctx.dropout,
            eps=eps,
            **ctx.tiling.settings,
        )

        saved = _Saved(
            stream=None if has_inner else stream,
            branch=branch if has_inner else None,
            branch_bias=branch_bias,
            residual=residual if has_inner else None,
            inner_weight=inner_weight,
            inner_bias=inner_bias,
            outer_weight=outer_weight,
            seed=seed,
            inner_statistics=inner_statistics,
            outer_statistics=outer_statistics,
        )
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)  # The last layer's stream has no gradient, and zeros would cost two passes.
        return stream, normed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dstream: Tensor | None, dnormed: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = _Saved(*ctx.saved_tensors)
        has_inner = saved.inner_weight is not None
        has_bias = saved.branch_bias is not None
        like = saved.branch if has_inner else saved.stream
        assert like is not None
        _, _, wants_residual, *_ = ctx.needs_input_grad
        upstream = contiguous(dstream, torch.zeros_like(like) if dnormed is None else dnormed)
        dbranch = torch.empty_like(like)
        dresidual = torch.empty_like(like) if wants_residual else None
        # The sums are the gradients of the outer norm's weight and bias, the inner norm's, and the branch's bias.
        sum_count = 4 if has_inner else 2
        if has_bias:
            sum_count += 1
        sums = ctx.tiling.new_sums(sum_count, like.device)
        residual_norm_backward[(ctx.tiling.summing_programs,)](
            *upstream, *saved, dbranch, dresidual, sums, rows=len(like), dropout=ctx.dropout, **ctx.tiling.settings
        )
        vectors = column_sums(sums, saved.outer_weight.dtype).unbind()
        douter = vectors[:2]
        dinner = vectors[2:4] if has_inner else (None, None)
        dbranch_bias = vectors[-1] if has_bias else None
        return dbranch, dbranch_bias, dresidual, *dinner, *douter, None, None, None
