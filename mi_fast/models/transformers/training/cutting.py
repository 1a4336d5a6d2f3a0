"""Cuts one rank's examples into passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mi_fast.models.transformers.training.examples import Batch, Example, Photo
from mi_fast.models.transformers.training.packing import Packer, grouped, packed_length, single

Pass = list[Example]


@dataclass
class Cutter:
    most_rows: int
    most_tokens: int  # One row is never cut further.
    takes_features: bool
    packer: Packer | None = None  # None where packing is not exact. Then each row has a pass of its own.
    window: int | None = None  # How far back some layers see. Packed rows must lie within it.
    # ZeRO-3 gathers weights as they are used, so with a vision tower that is trained, each pass has exactly one photo.
    spare_photo: Photo | None = None

    def _can_be_packed(self, example: Example) -> bool:
        is_within_window = self.window is None or len(example.ids) <= self.window
        has_known_head = example.photo is None or example.head > 0
        return self.packer is not None and is_within_window and has_known_head

    def _fits(self, examples: Pass) -> bool:
        groups = grouped(examples)
        if self.spare_photo and sum(group[0].photo is not None for group in groups) > 1:
            return False
        return len(examples) <= self.most_rows and sum(map(packed_length, groups)) <= self.most_tokens

    def cut(self, examples: Sequence[Example]) -> Iterator[Pass]:
        """Rows on one photo stay together where they fit."""
        yield from ([example] for example in examples if not self._can_be_packed(example))
        filling: Pass = []
        for group in grouped(filter(self._can_be_packed, examples)):
            for example in group:
                if filling and not self._fits([*filling, example]):
                    yield filling
                    filling = []
                filling.append(example)
        if filling:
            yield filling

    def shrink(self, failed: Sequence[Pass]) -> bool:
        """After those passes have run out of memory. False if they cannot get any smaller."""
        lengths = [sum(map(packed_length, grouped(examples))) for examples in failed if len(examples) > 1]
        if lengths:
            self.most_tokens = min(self.most_tokens, max(lengths) // 2)
        return bool(lengths)

    def batch(self, examples: Pass) -> Batch:
        if self.packer and len(examples) > 1:
            batch = self.packer(grouped(examples))
        else:
            batch = single(examples[0], takes_features=self.takes_features)
        return batch if batch.photos else batch._replace(spare_photo=self.spare_photo)
