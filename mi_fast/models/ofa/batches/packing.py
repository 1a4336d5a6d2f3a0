"""Token ids to packed batches, padded to a given shape."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from mi_fast import _native
from mi_fast.models.ofa.batches.batch import Prompts, Targets
from mi_fast.models.ofa.tokens.vocabulary import BOS, PAD

Ids = Sequence[int]

NO_PATCHES = -1  # In place of an image's index, for a sequence without a picture.
NO_LABEL = -1


class Example(NamedTuple):
    prompt: Ids
    image: int  # Its index among the batch's images, or NO_PATCHES.
    target: Ids = ()
    target_is_image: bool = False
    unlabelled: int = 0  # So many of the target's first tokens only prime the decoder.


class Shape(NamedTuple):
    """A batch fits any shape that is no smaller in every field."""

    samples: int = 0
    images: int = 0
    text: int = 0  # The tokens of all prompts.
    tokens: int = 0  # Those and the patches: all that the encoder takes.
    targets: int = 0  # The tokens of all targets.
    longest_text: int = 0
    longest_target: int = 0
    has_offsets: int = 0  # 1 if some sample has no patches.
    has_image_targets: int = 0  # 1 if some target is image codes.

    @staticmethod
    def of(examples: Sequence[Example], images: int, patches: int) -> "Shape":
        prompts = [len(example.prompt) for example in examples]
        targets = [len(example.target) for example in examples]
        with_patches = sum(example.image != NO_PATCHES for example in examples)
        return Shape(
            samples=len(examples),
            images=images,
            text=sum(prompts),
            tokens=sum(prompts) + with_patches * patches,
            targets=sum(targets),
            longest_text=max(prompts),
            longest_target=max(targets),
            has_offsets=with_patches < len(examples),
            has_image_targets=any(example.target_is_image for example in examples),
        )

    def covering(self, other: "Shape") -> "Shape":
        """The smallest shape that holds both."""
        return Shape(*map(max, self, other))


def power_of_two(count: int, least: int) -> int:
    """The first power of two that is no less than `count`, or else `least`."""
    return max(1 << (count - 1).bit_length(), least)


def pack_prompts(examples: Sequence[Example], grid: int, shape: Shape) -> Prompts:
    grid = grid if shape.images else 0
    slots = shape.samples, shape.images, shape.text, shape.tokens
    prompts = [example.prompt for example in examples]
    images = [example.image for example in examples]
    packed = _native.pack_prompts(prompts, images, grid**2, slots, PAD)
    ids, source, starts, offsets = map(torch.from_numpy, packed)
    return Prompts(
        ids=ids,
        source=source,
        starts=starts,
        offsets=offsets if shape.has_offsets and grid else None,
        grid=grid,
        longest_text=shape.longest_text,
    )


def pack_targets(examples: Sequence[Example], shape: Shape) -> Targets:
    targets = [example.target for example in examples]
    packed = _native.pack_targets(targets, shape.samples, shape.targets, BOS, PAD)
    ids, labels, positions, starts = map(torch.from_numpy, packed)
    for example, start in zip(examples, packed[-1]):
        if example.unlabelled:
            labels[start : start + example.unlabelled] = NO_LABEL
    is_image = None
    if shape.has_image_targets:
        padding = [False] * (shape.samples - len(examples))
        is_image = torch.tensor([example.target_is_image for example in examples] + padding)
    return Targets(
        ids=ids, labels=labels, positions=positions, starts=starts, is_image=is_image, longest=shape.longest_target
    )
