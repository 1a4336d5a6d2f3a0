# mypy: disable-error-code="no-untyped-def"
"""AdamW in one pass. With g = gradient / divisor:

    m = beta1 m + (1 - beta1) g
    v = beta2 v + (1 - beta2) g^2
    w = (1 - lr decay) w - lr / (1 - beta1^step) * m / (sqrt(v / (1 - beta2^step)) + eps)

A bf16 parameter costs 28 bytes of traffic: the gradient is read, w, m and v are read and written, and the rounded w is
written. A skipped step touches no memory.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from mi_fast.kernels.adamw_update import AdamW
from mi_fast.kernels.launch import check_dtype

# Eight elements a thread, so that even the 16-bit tensors move 16 bytes at a time.
BLOCK = 2048
WARPS = 8


@triton.jit
def adamw_update_in_place(
    master_ptr,
    exp_avg_ptr,
    exp_avg_sq_ptr,
    gradient_ptr,
    weights_ptr,
    divisor_ptr,
    correction1_ptr,
    correction2_ptr,
    count,
    lr,
    kept_share,
    one_minus_beta1,
    one_minus_beta2,
    eps,
    BLOCK: tl.constexpr,
):
    divisor = tl.load(divisor_ptr)
    if divisor - divisor != 0:  # Only infinities and NaN do not cancel.
        return
    cells = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = cells < count

    gradient = tl.load(gradient_ptr + cells, mask=mask, other=0.0).to(tl.float32) / divisor
    exp_avg = tl.load(exp_avg_ptr + cells, mask=mask, other=0.0)
    exp_avg_sq = tl.load(exp_avg_sq_ptr + cells, mask=mask, other=0.0)
    master = tl.load(master_ptr + cells, mask=mask, other=0.0)

    exp_avg += one_minus_beta1 * (gradient - exp_avg)
    exp_avg_sq += one_minus_beta2 * (gradient * gradient - exp_avg_sq)
    denominator = tl.sqrt(exp_avg_sq / tl.load(correction2_ptr)) + eps
    master = kept_share * master - lr / tl.load(correction1_ptr) * exp_avg / denominator

    tl.store(exp_avg_ptr + cells, exp_avg, mask=mask)
    tl.store(exp_avg_sq_ptr + cells, exp_avg_sq, mask=mask)
    tl.store(master_ptr + cells, master, mask=mask)
    if weights_ptr is not None:
        tl.store(weights_ptr + cells, master, mask=mask)


def _bias_correction(beta: float, step: Tensor) -> Tensor:
    """1 - beta^step. Computed as that difference, it would lose three of fp32's digits in the first steps."""
    log_beta = math.log(beta) if beta else -math.inf
    return -torch.expm1(step * log_beta)


def launch(
    master: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    gradient: Tensor,
    weights: Tensor | None,
    step: Tensor,
    divisor: Tensor,
    settings: AdamW,
) -> None:
    check_dtype("adamw_update", gradient)
    # Triton compiles again for an argument of another type, and a schedule may give the integer 0.
    lr, beta1, beta2, eps, weight_decay = map(float, settings)
    adamw_update_in_place[(triton.cdiv(len(master), BLOCK),)](
        master,
        exp_avg,
        exp_avg_sq,
        gradient,
        weights,
        divisor,
        _bias_correction(beta1, step),
        _bias_correction(beta2, step),
        count=len(master),
        lr=lr,
        kept_share=1 - lr * weight_decay,
        one_minus_beta1=1 - beta1,
        one_minus_beta2=1 - beta2,
        eps=eps,
        BLOCK=BLOCK,
        num_warps=WARPS,
    )
