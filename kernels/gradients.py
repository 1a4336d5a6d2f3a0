"""Lets ops write gradients where they are wanted: a weight's in the trainer's buffer, a shared tensor's in one sum."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mi_fast.kernels import internals

# The places that no op has taken yet, by the address and size of their parameter.
# Not thread-local: the backward pass runs on autograd's own threads.
_places: dict[tuple[int, int], Tensor] = {}


def write_gradients(loss: Tensor, parameters: Sequence[Tensor], places: Sequence[Tensor]) -> None:
    """Runs the backward pass, and overwrites each of `places` with its parameter's gradient; zeros for an unused one.

    A place is contiguous, and has the shape and dtype of its parameter.
    """
    _places.update({_key(parameter): place for parameter, place in zip(parameters, places, strict=True)})
    try:
        gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    finally:
        _places.clear()

    unused: list[Tensor] = []
    targets: list[Tensor] = []
    sources: list[Tensor] = []
    for place, gradient in zip(places, gradients):
        if gradient is None:
            unused.append(place)
        elif gradient.data_ptr() != place.data_ptr():
            targets.append(place)
            # One tensor with other strides would send the whole list down the slow path, a kernel for each.
            sources.append(gradient.contiguous())
    if targets:
        internals.copy_all(targets, sources)
    if unused:
        internals.zero_all(unused)


def new_gradient(weight: Tensor) -> Tensor:
    """An uninitialised, contiguous tensor for a backward function to fill and return as the gradient of `weight`.

    Under `write_gradients`, a parameter's first use gets its place. Further uses get new memory, and autograd adds up.
    """
    if _places and weight.is_contiguous():
        place = _places.pop(_key(weight), None)
        if place is not None:
            return place.view(weight.shape)
    return weight.new_empty(weight.shape)


def _key(tensor: Tensor) -> tuple[int, int]:
    # Not its identity: an op may hold a reshaped view, and activation checkpointing a detached one.
    return tensor.data_ptr(), tensor.numel()


class GradientSum:
    """The gradient of a tensor that many layers read. Autograd would add up theirs in a pass for each layer.

    A backward function that is given one adds to `total` inside its own kernels, and returns None for the tensor.
    """

    def __init__(self) -> None:
        self.total: Tensor | None = None

    def watch(self, tensor: Tensor) -> Tensor:
        """The tensor as the layers must take it. Once they are all done, `total` goes on as its gradient."""
        return _Watched.apply(tensor, self)


class _Watched(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, gradient_sum: GradientSum) -> Tensor:
        ctx.gradient_sum = gradient_sum
        ctx.set_materialize_grads(False)
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, from_autograd: Tensor | None) -> tuple[Tensor | None, None]:
        total = ctx.gradient_sum.total
        ctx.gradient_sum.total = None
        if total is None:
            return from_autograd, None
        if from_autograd is None:
            return total, None
        return total + from_autograd, None
