"""The end of a training step on flat tensors: one read of the gradient for its norm, then one pass of AdamW.

That pass unscales and clips the gradient, skips a step that is not finite, updates the fp32 masters and moments, and
writes the model's low-precision weights. It makes no fp32 copy of the gradient, and does not wait for the device.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from mi_fast.kernels import backend
from mi_fast.kernels.checks import at_least_fp32, expect
from mi_fast.kernels.native import array, dense, extension

# Elements that the references convert to fp32 at a time. On a CPU such a piece stays in the cache.
_CPU_PIECE = 1 << 18
_GPU_PIECE = 1 << 25


class AdamW(NamedTuple):
    lr: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float


def squared_norm(x: Tensor) -> Tensor:
    """The sum of the squares of x: [n], as an fp32 scalar. It is not finite if any element is not."""
    expect("x", x, (None,))
    if backend.choose("squared_norm", x.device, x.dtype) == "native":
        return torch.tensor(extension().squared_norm(dense(x)), dtype=torch.float32)
    dtype = at_least_fp32(x.dtype)
    if not x.is_cpu:
        return torch.linalg.vector_norm(x, dtype=dtype).square()
    # A CPU's `vector_norm` adds in sequence, which loses digits over millions of values. Its `sum` adds as a tree.
    sums = [piece.to(dtype).square().sum() for piece in x.split(_CPU_PIECE)]
    return torch.stack(sums).sum()


def adamw_update(
    master: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    gradient: Tensor,
    weights: Tensor | None,
    step: Tensor,
    divisor: Tensor,
    settings: AdamW,
) -> None:
    """One step of `torch.optim.AdamW` on `gradient / divisor`, in place. The gradient is left as it is.

    master, exp_avg, exp_avg_sq: fp32 [n]. gradient: [n], of any floating type. All are contiguous.
    weights: [n], the masters rounded to the gradient's type, which they remain; None if the model reads the masters.
    step: an fp32 scalar that counts the updates, this one included.
    divisor: an fp32 scalar. If it is not finite, nothing changes.
    """
    expect("master", master, (None,), at_least_fp32(master.dtype))
    shape = tuple(master.shape)
    expect("exp_avg", exp_avg, shape, master.dtype)
    expect("exp_avg_sq", exp_avg_sq, shape, master.dtype)
    expect("gradient", gradient, shape)
    if weights is not None:
        expect("weights", weights, shape, gradient.dtype)
    expect("step", step, (), torch.float32)
    expect("divisor", divisor, (), torch.float32)
    flats = master, exp_avg, exp_avg_sq, gradient, weights
    if not all(flat is None or flat.is_contiguous() for flat in flats):
        raise ValueError("adamw_update works in place, so its tensors must be contiguous")

    chosen = backend.choose("adamw_update", master.device, gradient.dtype)
    if chosen == "native":
        extension().adamw_update(*map(array, flats), float(step), float(divisor), *settings)
    elif chosen == "triton":
        from mi_fast.kernels.adamw_update_triton import launch

        launch(*flats, step=step, divisor=divisor, settings=settings)
    else:
        reference(*flats, step=step, divisor=divisor, settings=settings)


@torch.no_grad()
def reference(
    master: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    gradient: Tensor,
    weights: Tensor | None,
    step: Tensor,
    divisor: Tensor,
    settings: AdamW,
) -> None:
    """torch's own AdamW, a piece at a time."""
    skips = (~divisor.isfinite()).float()
    piece_size = _CPU_PIECE if master.is_cpu else _GPU_PIECE
    for first in range(0, len(master), piece_size):
        piece = slice(first, first + piece_size)
        adamw(
            params=[master[piece]],
            grads=[gradient[piece].to(master.dtype, copy=True)],  # It is divided in place.
            exp_avgs=[exp_avg[piece]],
            exp_avg_sqs=[exp_avg_sq[piece]],
            max_exp_avg_sqs=[],
            state_steps=[step - 1],  # It counts this update itself.
            fused=True,
            grad_scale=divisor,
            found_inf=skips,
            amsgrad=False,
            maximize=False,
            **settings._asdict(),
        )
        if weights is not None:
            weights[piece] = master[piece]
