"""Folds gains into weights in every training pass: BatchNorm's into the ResNet's kernels, the heads' into a matrix."""

from collections.abc import Sequence

from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.checks import expect


def scale_weights(weights: Sequence[Tensor], scales: Sequence[Tensor]) -> list[Tensor]:
    """Each weight, [..., groups, length], times its scale, [groups]."""
    for weight, scale in zip(weights, scales, strict=True):
        expect("a scale", scale, (weight.shape[-2],), weight.dtype)
    if weights and backend.choose("scale_weights", weights[0].device) == "triton":
        from mi_fast.kernels.scale_weights_triton import scale_by_shape

        return scale_by_shape(weights, scales)
    return reference(weights, scales)


def reference(weights: Sequence[Tensor], scales: Sequence[Tensor]) -> list[Tensor]:
    return [weight * scale[:, None] for weight, scale in zip(weights, scales)]
