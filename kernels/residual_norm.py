"""The seam between two blocks: one's LayerNorm, dropout and residual sum, and the next one's LayerNorm."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels import backend, residual_norm_native
from mi_fast.kernels.checks import expect

EPS = 1e-5

Affine = tuple[Tensor, Tensor]
"""A LayerNorm's weight and bias."""


def adds_bias_for_free(device: torch.device) -> bool:
    """Whether to hand over the bias of the product before as `branch_bias`: its gradient then needs no pass."""
    return backend.choose("residual_norm", device) == "triton"


def draw_seeds(count: int, dropout: float, device: torch.device) -> list[Tensor | None]:
    """A `seed` for each of `count` calls, from one launch. None where the back end draws its masks itself."""
    if dropout == 0 or backend.choose("residual_norm", device) != "triton":
        return [None] * count
    return list(torch.randint(residual_norm_native.SEED_LIMIT, (count,), device=device).unbind())


def residual_norm(
    branch: Tensor,
    residual: Tensor | None,
    inner: Affine | None,
    outer: Affine,
    dropout: float,
    *,
    branch_bias: Tensor | None = None,
    seed: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns stream = residual + dropout(inner_norm(branch + branch_bias)), and outer_norm(stream).

    branch, residual and both results: [N, C]; branch_bias: [C]; seed: from `draw_seeds`, or drawn here.
    The mask follows torch's generator for the device, but each back end draws a different one from it.
    """
    expect("branch", branch, (None, None))
    if residual is not None:
        expect("residual", residual, tuple(branch.shape), branch.dtype)
    for vector in (*(inner or ()), *outer):
        expect("a LayerNorm's weight or bias", vector, (branch.shape[1],))
    if branch_bias is not None:
        expect("branch_bias", branch_bias, (branch.shape[1],), branch.dtype)
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
    chosen = backend.choose("residual_norm", branch.device, branch.dtype)
    affines = *(inner or (None, None)), *outer
    if chosen == "triton":
        from mi_fast.kernels.residual_norm_triton import ResidualNorm

        if seed is None:
            (seed,) = draw_seeds(1, dropout, branch.device)
        return ResidualNorm.apply(branch, branch_bias, residual, *affines, dropout, seed, EPS)
    if branch_bias is not None:
        branch = branch + branch_bias
    if chosen == "native":
        return residual_norm_native.ResidualNorm.apply(branch, residual, *affines, dropout, EPS)
    return backend.plain("residual_norm", branch.device, reference)(branch, residual, inner, outer, dropout)


def reference(
    branch: Tensor, residual: Tensor | None, inner: Affine | None, outer: Affine, dropout: float
) -> tuple[Tensor, Tensor]:
    stream = branch if inner is None else F.layer_norm(branch, branch.shape[1:], *inner, EPS)
    if dropout > 0:
        stream = F.dropout(stream, dropout)
    if residual is not None:
        stream = residual + stream
    return stream, F.layer_norm(stream, stream.shape[1:], *outer, EPS)
