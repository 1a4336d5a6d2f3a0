"""Rows to one rank's micro-batches."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from mi_fast.data.dataset import Dataset
from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.packing import Buckets, Example, Shape, pack_prompts, pack_targets
from mi_fast.data.pictures import ImageError, Picture
from mi_fast.data.rows import ImageKey, Row
from mi_fast.data.sampling import Mixture, balanced_shares, mix
from mi_fast.runtime.batch import Batch, to_device
from mi_fast.runtime.errors import located
from mi_fast.tokens.boxes import Size
from mi_fast.tokens.codec import Codec
from mi_fast.tokens.vocabulary import BOS, EOS

_BYTES_PER_TOKEN = 4


class Images:
    """The distinct pictures of some rows, decoded. The last one is the black image."""

    def __init__(self, rows: Sequence[Row], decoder: PillowDecoder) -> None:
        keys = list(dict.fromkeys(row.image_key for row in rows if row.image_key))
        opened = dict(zip(keys, decoder.open(keys)))
        pictures = {key: picture for key, picture in opened.items() if isinstance(picture, Picture)}
        pixels, faults = decoder.decode(list(pictures.values()))
        self.pixels = torch.cat([pixels, pixels.new_zeros(1, *pixels.shape[1:])])
        self.black = len(pixels)
        self._found: dict[ImageKey | None, tuple[int, Size] | ImageError] = {None: (self.black, (1, 1))}
        self._found |= {key: fault for key, fault in opened.items() if isinstance(fault, ImageError)}
        self._found |= {key: faults.get(i) or (i, picture.size) for i, (key, picture) in enumerate(pictures.items())}

    def find(self, row: Row) -> tuple[int, Size]:
        """The index of the row's picture, and its size before resizing."""
        found = self._found[row.image_key]
        if isinstance(found, ImageError):
            raise found
        return found


class StepData(NamedTuple):
    batches: list[Batch]
    tokens: int
    places: list[str]
    skipped: list[str]  # Why each unreadable image could not be read.
    cuts: int


@dataclass
class Loader:
    dataset: Dataset
    codec: Codec
    decoder: PillowDecoder
    grid: int
    seed: int
    micro_batch: int
    rank: int = 0
    ranks: int = 1
    templates_per_task: int | None = None
    shuffle_options: bool = True
    omit_missing_images: bool = False
    share_images: bool = True
    buckets: Buckets | None = None
    least: Shape = field(default=Shape(*[0] * len(Shape._fields)))

    def example(self, row: Row, position: int, image: int, size: Size) -> Example:
        templates = row.templates[: self.templates_per_task]
        key = mix(self.seed, position, 1)
        options = row.options
        if options and self.shuffle_options:
            options = tuple(random.Random(key).sample(options, len(options)))
        assert row.target is not None
        prompt = self.codec.prompt(templates[key % len(templates)], row.fields, options, size)
        return Example(prompt, image, self.codec.target(row.target, size), row.target.kind == "image")

    def _own_share(self, mixture: Mixture, positions: range) -> list[tuple[int, int]]:
        drawn = [(position, mixture.row(position)) for position in positions]
        if self.ranks == 1:
            return drawn
        costs = []
        for _, index in drawn:
            size, has_image = self.dataset.size_hint(index)
            patches = 4 / 3 if has_image else 0 if self.omit_missing_images else 1  # A third for the ResNet.
            costs.append(size / _BYTES_PER_TOKEN + patches * self.grid**2)
        return [drawn[item] for item in balanced_shares(costs, self.ranks)[self.rank]]

    def step(self, mixture: Mixture, positions: range) -> StepData:
        """This rank's part of the global batch at `positions`."""
        share = self._own_share(mixture, positions)
        rows = [self.dataset[index] for _, index in share]
        images = Images(rows, self.decoder)
        examples, places, skipped, cuts_before = [], [], [], self.codec.cuts.total()
        for (position, _), row in zip(share, rows):
            try:
                with located(row.place):
                    image, size = images.find(row)
                    is_omitted = self.omit_missing_images and not row.image
                    examples.append(self.example(row, position, -1 if is_omitted else image, size))
                places.append(row.place)
            except ImageError as error:
                skipped.append(str(error))
        firsts = range(0, len(examples), self.micro_batch)
        batches = [self.pack(examples[first : first + self.micro_batch], images.pixels) for first in firsts]
        return StepData(
            batches,
            sum(len(example.target) for example in examples),
            places,
            skipped,
            self.codec.cuts.total() - cuts_before,
        )

    def pack(self, examples: Sequence[Example], pixels: Tensor) -> Batch:
        """The examples' `image` indexes `pixels`, whose last picture fills spare slots."""
        slots: dict[tuple[int, int], int] = {}
        packed = []
        for number, example in enumerate(examples):
            key = example.image, 0 if self.share_images else number
            packed.append(example if example.image < 0 else example._replace(image=slots.setdefault(key, len(slots))))
        shape = Shape.of(packed, len(slots), self.grid**2).covering(self.least)
        if self.buckets:
            shape = self.buckets.fit(shape)
        chosen = [image for image, _ in slots] + [len(pixels) - 1] * (shape.images - len(slots))
        images = pixels[to_device(torch.tensor(chosen, dtype=torch.long), pixels.device)]
        batch = Batch(images, pack_prompts(packed, self.grid, shape), pack_targets(packed, shape))
        return to_device(batch, pixels.device)

    def synthetic(self, samples: int = 1, prompt_tokens: int = 2, target_tokens: int = 1) -> Batch:
        """A batch of black pictures that adds nothing to the loss."""
        side = self.decoder.side
        pixels = torch.zeros(samples, side, side, 3, dtype=torch.uint8, device=self.decoder.device)
        batch = self.pack([Example([BOS] * prompt_tokens, i, [EOS] * target_tokens) for i in range(samples)], pixels)
        batch.targets.labels.fill_(-1)
        return batch
