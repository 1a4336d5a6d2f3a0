"""Packed batches: sequences lie end to end, and `starts` says where each begins."""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from mi_fast.kernels.internals import tree_map_only
from mi_fast.kernels.segments import Segments

Tree = TypeVar("Tree")


class Prompts(NamedTuple):
    ids: Tensor  # [text tokens]
    source: Tensor  # [tokens]: each encoder token's row in [all images' patches, ids]
    starts: Tensor  # [samples + 1]
    offsets: Tensor | None  # [samples]: the patch count for a sample without patches, else 0. None if all are 0.
    grid: int  # Patches along a picture's side.
    longest_text: int  # An upper bound.

    @property
    def segments(self) -> Segments:
        return Segments(self.starts, self.offsets, self.grid**2 + self.longest_text)


class Targets(NamedTuple):
    ids: Tensor  # [tokens]: the decoder's input
    labels: Tensor  # [tokens]: -1 in padding
    positions: Tensor  # [tokens]
    starts: Tensor  # [samples + 1]
    is_image: Tensor | None  # [samples]: whether the target is image codes. None if none is.
    longest: int  # An upper bound.


class Batch(NamedTuple):
    images: Tensor  # uint8 [images, side, side, 3]. Samples may share one.
    prompts: Prompts
    targets: Targets


def to_device(tree: Tree, device: torch.device) -> Tree:
    """Moves every tensor in nested tuples, without waiting for the copy."""

    def move(tensor: Tensor) -> Tensor:
        if device.type == "cuda" and tensor.is_cpu:
            tensor = tensor.pin_memory()
        return tensor.to(device, non_blocking=True)

    return tree_map_only(Tensor, move, tree)
