"""Weights in the layout that the CPU's products read, optionally rounded to int8. Inference packs them once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mi_fast.kernels.native import array, dense, extension

INT8_WEIGHT_LIMIT = 127


class Int8Scales(NamedTuple):
    steps: np.ndarray  # fp32 [outputs]: what 1 stands for in each output's weights
    sums: np.ndarray  # fp32 [outputs]: the sum of those weights, after rounding


class PackedWeights(NamedTuple):
    words: np.ndarray
    shape: tuple[int, ...]  # Of the weights: [outputs, inputs], or [outputs, side, side, inputs].
    dtype: torch.dtype  # Of the inputs that they take.
    int8: Int8Scales | None = None


@torch.no_grad()
def pack(weight: Tensor, dtype: torch.dtype, *, int8: bool = False) -> PackedWeights:
    """With `int8`, each output's weights get a scale of their own, and so will each row of the input."""
    matrix = weight.flatten(1)
    scales = None
    if int8:
        matrix, scales = round_to_int8(matrix)
    else:
        matrix = matrix.to(dtype)
    outputs, depth = matrix.shape
    words = _empty_words(outputs, depth, matrix)
    extension().pack_weights(dense(matrix), words)
    return PackedWeights(words, shape=tuple(weight.shape), dtype=dtype, int8=scales)


def pack_backward(weight: Tensor) -> PackedWeights:
    """The weights whose product with an output's gradient is the input's gradient, at a stride of 1."""
    outputs, *window, inputs = weight.shape
    by_tap = weight.reshape(outputs, -1, inputs)
    words = _empty_words(inputs, by_tap.shape[1] * outputs, weight)
    extension().pack_weights_backward(dense(by_tap), words)
    return PackedWeights(words, shape=(inputs, *window, outputs), dtype=weight.dtype)


def round_to_int8(matrix: Tensor) -> tuple[Tensor, Int8Scales]:
    matrix = matrix.float()
    largest = torch.maximum(matrix.amax(1), -matrix.amin(1))
    steps = (largest / INT8_WEIGHT_LIMIT).clamp(min=torch.finfo(torch.float32).tiny)
    rounded = (matrix / steps[:, None]).round_()
    return rounded.to(torch.int8), Int8Scales(array(steps), sums=array(rounded.sum(1) * steps))


def _empty_words(outputs: int, depth: int, like: Tensor) -> np.ndarray:
    size = extension().packed_size(outputs, depth, like.element_size())
    return array(torch.empty(size, dtype=torch.int32))  # Unlike NumPy, torch aligns memory to cache lines.
