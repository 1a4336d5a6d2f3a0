"""Rows to one rank's micro-batches."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import InitVar, dataclass, field

import torch
from torch import Tensor

from mi_fast.data.dataset import Dataset
from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.pictures import ImageError, Picture
from mi_fast.data.sampling import Mixture, balanced_shares
from mi_fast.data.usable import NO_PICTURE
from mi_fast.data.wording_draw import drawn_wording
from mi_fast.models.ofa.batches.batch import Batch, to_device
from mi_fast.models.ofa.batches.cutting import Cutter, MicroBatch
from mi_fast.models.ofa.batches.packing import NO_LABEL, NO_PATCHES, Example, Shape, pack_prompts, pack_targets
from mi_fast.models.ofa.network.architecture import Variant
from mi_fast.models.ofa.tokens.codec import MAX_TEXT_TOKENS, Codec
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS
from mi_fast.models.trainee import StepData
from mi_fast.runtime.devices import explaining_memory
from mi_fast.runtime.errors import UnusableRow, located
from mi_fast.runtime.graphs import CAPTURE_LOCK
from mi_fast.schema.geometry import Size
from mi_fast.schema.images import ImageSource
from mi_fast.schema.rows import Row

_BYTES_PER_TOKEN = 4
_ANY_SIZE = 1 << 20, 1 << 20  # A box is four tokens on a picture of any size, and this one holds every box.
_MEMORY_ADVICE = "a step's pictures do not fit beside the model; lower micro_batch or batch_size, or set decoder=pillow"


class Images:
    """The distinct pictures of some rows, decoded. The last one is the black image."""

    def __init__(self, rows: Sequence[Row], decoder: PillowDecoder) -> None:
        keys = list(dict.fromkeys(row.image for row in rows if row.image))
        opened = dict(zip(keys, decoder.open(keys)))
        pictures = {key: picture for key, picture in opened.items() if isinstance(picture, Picture)}
        pixels, faults = decoder.decode(list(pictures.values()))
        black = pixels.new_zeros(1, *pixels.shape[1:])
        self.pixels = torch.cat([pixels, black])
        self.black = len(pixels)

        self._found: dict[ImageSource | None, tuple[int, Size] | ImageError] = {None: (self.black, NO_PICTURE)}
        self._found |= {key: fault for key, fault in opened.items() if isinstance(fault, ImageError)}
        for index, (key, picture) in enumerate(pictures.items()):
            self._found[key] = faults.get(index) or (index, picture.size)

    def find(self, row: Row) -> tuple[int, Size]:
        """The index of the row's picture, and its size before resizing."""
        found = self._found[row.image]
        if isinstance(found, ImageError):
            raise found
        return found


@dataclass
class Loader:
    dataset: Dataset
    codec: Codec
    decoder: PillowDecoder
    grid: int
    seed: int
    micro_batch: InitVar[int]
    rank: int = 0
    ranks: int = 1
    templates_per_task: int | None = None
    shuffle_options: bool = True
    omit_missing_images: bool = False
    variant: Variant = field(default_factory=Variant)

    def __post_init__(self, micro_batch: int) -> None:
        self.cutter = Cutter(patches=self.grid**2, most_rows=micro_batch)

    def example(self, row: Row, position: int, image: int, size: Size) -> Example:
        template, options = drawn_wording(
            row, self.seed, position, templates_per_task=self.templates_per_task, shuffle_options=self.shuffle_options
        )
        assert row.target is not None
        prompt = self.codec.prompt(template, row.fields, options, size)
        is_omitted = self.omit_missing_images and not row.image
        target_is_image = row.target.kind == "image"
        target = self.codec.target(row.target, size)
        primer = [] if target_is_image else self.variant.primer(prompt)[1:]  # Packing puts `<s>` first.
        if primer:
            self.codec.cuts["targets"] += len(primer) + len(target) > MAX_TEXT_TOKENS
            target = (primer + target)[:MAX_TEXT_TOKENS]
        return Example(
            prompt=prompt,
            image=NO_PATCHES if is_omitted else image,
            target=target,
            target_is_image=target_is_image,
            unlabelled=len(primer),
        )

    def preview(self, mixture: Mixture, positions: range) -> list[Example]:
        """The examples at these positions, for their lengths alone: their pictures are numbered and not opened."""
        numbers: dict[ImageSource | None, int] = {}
        examples = []
        for position in positions:
            row = self.dataset[mixture.row(position)]
            image = numbers.setdefault(row.image, len(numbers))
            with suppress(UnusableRow), located(row.place):
                examples.append(self.example(row, position, image, _ANY_SIZE))
        return examples

    def _own_share(self, mixture: Mixture, positions: range) -> list[tuple[int, int]]:
        """(position, row) pairs. Every rank deals the rows out alike, by a cost that needs no tokenising."""
        drawn = [(position, mixture.row(position)) for position in positions]
        if self.ranks == 1:
            return drawn
        costs = [self._rough_cost(index) for _, index in drawn]
        own = balanced_shares(costs, self.ranks)[self.rank]
        return [drawn[number] for number in own]

    def _rough_cost(self, index: int) -> float:
        size, has_image = self.dataset.size_hint(index)
        text = size / _BYTES_PER_TOKEN
        patches = self.grid**2
        if has_image:
            return text + 4 / 3 * patches  # A third for the ResNet.
        return text if self.omit_missing_images else text + patches

    def step(self, mixture: Mixture, positions: range) -> StepData:
        """This rank's part of the global batch at `positions`."""
        with explaining_memory(_MEMORY_ADVICE):
            return self._step(self._own_share(mixture, positions))

    def _step(self, share: Sequence[tuple[int, int]]) -> StepData:
        rows = [self.dataset[index] for _, index in share]
        images = Images(rows, self.decoder)
        examples = []
        places = []
        skipped = []
        cuts_before = self.codec.cuts.total()
        for (position, _), row in zip(share, rows):
            try:
                with located(row.place):
                    image, size = images.find(row)
                    examples.append(self.example(row, position, image, size))
                places.append(row.place)
            except UnusableRow as error:
                skipped.append(str(error))
        parts = self.cutter.cut(examples)

        def recut() -> list[Batch] | None:
            nonlocal parts
            failed = parts
            with CAPTURE_LOCK:  # The prefetching thread holds it while it uses this loader.
                self.cutter.lower_budget([part.shape for part in failed])
                parts = self.cutter.cut(examples)
            return None if parts == failed else [self.pack(part, images.pixels) for part in parts]

        return StepData(
            batches=[self.pack(part, images.pixels) for part in parts],
            tokens=sum(len(example.target) - example.unlabelled for example in examples),
            places=places,
            skipped=skipped,
            cuts=self.codec.cuts.total() - cuts_before,
            recut=recut,
        )

    def pack(self, part: MicroBatch, pixels: Tensor) -> Batch:
        """The examples' `image` indexes `pixels`, whose last picture fills spare slots."""
        slots: dict[tuple[int, int], int] = {}  # From a picture and its user to its index in the batch.
        packed = []
        for number, example in enumerate(part.examples):
            if example.image != NO_PATCHES:
                user = 0 if self.cutter.share_images else number
                slot = slots.setdefault((example.image, user), len(slots))
                example = example._replace(image=slot)
            packed.append(example)
        spare = [len(pixels) - 1] * (part.shape.images - len(slots))
        chosen = torch.tensor([image for image, _ in slots] + spare, dtype=torch.long)
        batch = Batch(
            images=pixels[to_device(chosen, pixels.device)],
            prompts=pack_prompts(packed, self.grid, part.shape),
            targets=pack_targets(packed, part.shape),
        )
        return to_device(batch, pixels.device)

    def blank(self, shape: Shape) -> Batch:
        """A batch of this shape that adds nothing to the loss. A pass needs as much memory for it as for a full one."""
        example = Example(prompt=[BOS], image=0 if shape.images else NO_PATCHES, target=[EOS])
        return self._unlabelled(MicroBatch([example], shape))

    def synthetic(self, samples: int = 1, prompt_tokens: int = 2, target_tokens: int = 1) -> Batch:
        """A batch of black pictures that adds nothing to the loss."""
        examples = [Example([BOS] * prompt_tokens, image, [EOS] * target_tokens) for image in range(samples)]
        return self._unlabelled(MicroBatch(examples, self.cutter.needed(examples)))

    def _unlabelled(self, part: MicroBatch) -> Batch:
        side = self.decoder.side
        black = torch.zeros(len(part.examples), side, side, 3, dtype=torch.uint8, device=self.decoder.device)
        batch = self.pack(part, black)
        batch.targets.labels.fill_(NO_LABEL)
        return batch
