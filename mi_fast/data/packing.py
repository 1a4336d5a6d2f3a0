"""Token ids to packed batches, padded to a few recurring shapes where CUDA graphs need that."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from mi_fast import _native
from mi_fast.runtime.batch import Prompts, Targets
from mi_fast.tokens.vocabulary import BOS, PAD

Ids = Sequence[int]

_LEAST_WASTE, _MOST_WASTE = 0.04, 0.3


class Example(NamedTuple):
    prompt: Ids
    image: int  # Its index among the batch's images, or -1 for a sequence without patches.
    target: Ids = ()
    target_is_image: bool = False


class Shape(NamedTuple):
    """A batch fits any shape that is no smaller in every field."""

    samples: int
    images: int
    text: int
    tokens: int
    targets: int
    longest_text: int
    longest_target: int
    has_offsets: int
    has_image_targets: int

    @staticmethod
    def of(examples: Sequence[Example], images: int, patches: int) -> "Shape":
        prompts, targets = [len(e.prompt) for e in examples], [len(e.target) for e in examples]
        with_patches = sum(e.image >= 0 for e in examples)
        return Shape(
            len(examples), images, sum(prompts), sum(prompts) + with_patches * patches, sum(targets), max(prompts),
            max(targets), with_patches < len(examples), any(e.target_is_image for e in examples),
        )  # fmt: skip

    def covering(self, other: "Shape") -> "Shape":
        return Shape(*map(max, self, other))


def _round_up(count: int, steps_per_doubling: int, least_step: int) -> int:
    step = max((1 << count.bit_length() >> 1) // steps_per_doubling, least_step)
    return -(-count // step) * step


def power_of_two(count: int, least: int) -> int:
    return max(1 << (count - 1).bit_length(), least)


class Buckets:
    """Reuses an earlier shape where that wastes little work, so that a run needs few graphs."""

    def __init__(self, patches: int, samples: int, limit: int) -> None:
        self._patches, self._samples, self._limit = patches, samples, limit
        self.shapes: list[Shape] = []

    def _cost(self, shape: Shape) -> float:
        """In encoder tokens, by OFA-large's operation counts."""
        cross_attention = 1.5 * shape.samples * min(shape.longest_target, 64)
        bias = (self._patches * bool(shape.images) + shape.longest_text) ** 2 / 1000
        return shape.tokens + shape.images * self._patches / 3 + 1.5 * shape.targets + cross_attention + bias

    def fit(self, needed: Shape) -> Shape:
        longest_text = power_of_two(needed.longest_text, 64)
        rounded = needed._replace(
            samples=self._samples,
            images=_round_up(needed.images, 8, 2),
            text=self._samples * longest_text,  # Only the embedding runs on these rows, so they cost next to nothing.
            tokens=_round_up(needed.tokens, 32, 128),
            targets=_round_up(needed.targets, 2, 64),
            longest_text=longest_text,
            longest_target=power_of_two(needed.longest_target, 8),
        )
        best = min((shape for shape in self.shapes if shape.covering(needed) == shape), key=self._cost, default=None)
        used = len(self.shapes) / self._limit
        # Rare shapes are not worth one of the last graphs, and running without a graph costs more than padding does.
        tolerated = _LEAST_WASTE + (_MOST_WASTE - _LEAST_WASTE) * used**3
        if best and self._cost(best) <= self._cost(rounded) * (1 + tolerated):
            return best
        if used < 1:
            self.shapes.append(rounded)
        return rounded


def pack_prompts(examples: Sequence[Example], grid: int, shape: Shape) -> Prompts:
    grid = grid if shape.images else 0
    slots = shape.samples, shape.images, shape.text, shape.tokens
    packed = _native.pack_prompts([e.prompt for e in examples], [e.image for e in examples], grid**2, slots, PAD)
    ids, source, starts, offsets = map(torch.from_numpy, packed)
    return Prompts(ids, source, starts, offsets if shape.has_offsets and grid else None, grid, shape.longest_text)


def pack_targets(examples: Sequence[Example], shape: Shape) -> Targets:
    packed = _native.pack_targets([e.target for e in examples], shape.samples, shape.targets, BOS, PAD)
    ids, labels, positions, starts = map(torch.from_numpy, packed)
    is_image = None
    if shape.has_image_targets:
        is_image = torch.tensor([e.target_is_image for e in examples] + [False] * (shape.samples - len(examples)))
    return Targets(ids, labels, positions, starts, is_image, shape.longest_target)
