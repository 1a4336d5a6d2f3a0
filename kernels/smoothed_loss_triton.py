# mypy: disable-error-code="no-untyped-def"
"""The loss in one pass over the logits, and its gradient in another. No fp32 copy of the logits is made."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.launch import check_dtype

BLOCK_V = 4096

loss_kernel = triton.jit(do_not_specialize_on_alignment=["targets_ptr", "dloss_ptr"])


@triton.jit
def _load_logits(row_ptr, columns, width, vocabulary_size):
    """A block of a row, and which of its columns are words."""
    # Masking the load by the padded width, a multiple of 16, keeps it vectorised.
    return tl.load(row_ptr + columns, mask=columns < width, other=0.0).to(tl.float32), columns < vocabulary_size


# fmt: off
@loss_kernel
def smoothed_loss_forward(
    logits_ptr, targets_ptr, losses_ptr, lse_ptr, width, vocabulary_size, target_weight, uniform_weight,
    BLOCK_V: tl.constexpr,
):
    # fmt: on
    row = tl.program_id(0)
    target = tl.load(targets_ptr + row)
    if target < 0:
        tl.store(losses_ptr + row, 0.0)
        return
    logits_ptr += row.to(tl.int64) * width
    top = tl.full([], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_V], tl.float32)
    logit_sum = tl.zeros([BLOCK_V], tl.float32)
    for first in range(0, vocabulary_size, BLOCK_V):
        logits, is_word = _load_logits(logits_ptr, first + tl.arange(0, BLOCK_V), width, vocabulary_size)
        logit_sum += tl.where(is_word, logits, 0.0)
        logits = tl.where(is_word, logits, float("-inf"))
        new_top = tl.maximum(top, tl.max(logits))
        total = total * tl.exp(top - new_top) + tl.exp(logits - new_top)
        top = new_top
    lse = top + tl.log(tl.sum(total))
    chosen = tl.load(logits_ptr + target, mask=target < vocabulary_size, other=float("nan")).to(tl.float32)
    loss = target_weight * (lse - chosen)
    if uniform_weight > 0:
        loss += uniform_weight * (vocabulary_size * lse - tl.sum(logit_sum))
    tl.store(lse_ptr + row, lse)
    tl.store(losses_ptr + row, loss)


# fmt: off
@loss_kernel
def smoothed_loss_backward(
    logits_ptr, targets_ptr, lse_ptr, dloss_ptr, dlogits_ptr, width, vocabulary_size, target_weight, uniform_weight,
    BLOCK_V: tl.constexpr,
):
    # fmt: on
    row = tl.program_id(0)
    columns = tl.program_id(1) * BLOCK_V + tl.arange(0, BLOCK_V)
    start = row.to(tl.int64) * width
    target = tl.load(targets_ptr + row)
    dlogits = tl.zeros([BLOCK_V], tl.float32)
    if target >= 0:
        logits, is_word = _load_logits(logits_ptr + start, columns, width, vocabulary_size)
        wanted = uniform_weight + tl.where(columns == target, target_weight, 0.0)
        dlogits = tl.where(is_word, (tl.exp(logits - tl.load(lse_ptr + row)) - wanted) * tl.load(dloss_ptr), 0.0)
    tl.store(dlogits_ptr + start + columns, dlogits, mask=columns < width)


class SmoothedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, vocabulary_size: int, target_weight: float, uniform_weight: float
    ) -> Tensor:
        check_dtype("smoothed_loss", logits)
        logits = logits.contiguous()
        targets = targets.contiguous()
        rows, width = logits.shape
        ctx.settings = {
            "width": width,
            "vocabulary_size": vocabulary_size,
            "target_weight": target_weight,
            "uniform_weight": uniform_weight,
            "BLOCK_V": BLOCK_V,
        }
        losses = logits.new_empty(rows, dtype=torch.float32)
        lse = logits.new_empty(rows, dtype=torch.float32)
        smoothed_loss_forward[(rows,)](logits, targets, losses, lse, **ctx.settings, num_warps=16)
        ctx.save_for_backward(logits, targets, lse)
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dloss: Tensor) -> tuple[Tensor | None, ...]:
        logits, targets, lse = ctx.saved_tensors
        dlogits = torch.empty_like(logits)
        smoothed_loss_backward[len(logits), triton.cdiv(logits.shape[1], BLOCK_V)](
            logits, targets, lse, dloss, dlogits, **ctx.settings, num_warps=8
        )
        return dlogits, None, None, None, None
