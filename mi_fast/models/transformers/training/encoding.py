"""Rows to examples, worded and tokenised by the same code that evaluation uses."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from mi_fast.data.pictures import ImageError, Picture, decode_picture, open_picture
from mi_fast.kernels.internals import tree_map_only
from mi_fast.models.answerer import Wording
from mi_fast.models.chat.codec import ChatCodec, check_row
from mi_fast.models.transformers.inputs import Frame, Inputs, Prompt
from mi_fast.models.transformers.training.examples import Example, Photo
from mi_fast.models.transformers.training.feature_cache import FeatureCache
from mi_fast.models.transformers.training.packing import without_pixels
from mi_fast.runtime.errors import UnusableRow, located
from mi_fast.schema.rows import Row

Tower = Callable[[Mapping[str, Any]], Any]  # From a picture's inputs to its features.


class Framed(NamedTuple):
    """All that is worked out once for a picture."""

    frame: Frame
    photo: Photo | None


def _content_key(picture: Picture) -> bytes:
    """A cryptographic hash: a clash would train on another photo, and nothing would show it."""
    return hashlib.sha256(picture.data).digest() + bytes([picture.orientation])


def _own_copy(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", copy=True)


class Encoder:
    """With a `frozen_tower`, photos come with their features."""

    def __init__(
        self, inputs: Inputs, codec: ChatCodec, cache: FeatureCache[Framed], frozen_tower: Tower | None
    ) -> None:
        self.damaged: set[str] = set()  # Names of the pictures that were read only in part.
        self.answer_mark: int | None = None  # What an answer's tokens get in `marks`. None: what the prompt ends with.
        self._inputs = inputs
        self._codec = codec
        self._cache = cache
        self._frozen_tower = frozen_tower

    def framed(self, image: Image.Image | None) -> Framed:
        """For a picture that is no row's, or for none."""
        return self._with_photo(self._inputs.frame(image), key=b"")

    def _with_photo(self, frame: Frame, key: bytes) -> Framed:
        if not frame.has_picture:
            return Framed(frame, photo=None)
        if self._frozen_tower is None:
            return Framed(frame, Photo(key, frame.picture))
        with torch.no_grad():
            features = tree_map_only(Tensor, _own_copy, self._frozen_tower(frame.picture))
        rest = without_pixels(frame.picture)
        return Framed(replace(frame, image=None, picture=rest), Photo(key, rest, features))

    def _decoded(self, picture: Picture) -> Image.Image:
        image = decode_picture(picture)
        if picture.is_damaged:
            self.damaged.add(picture.name)
        return image

    def _framed_once(self, picture: Picture, of_this_step: dict[bytes, Framed]) -> Framed:
        key = _content_key(picture)
        framed = of_this_step.get(key) or self._cache.get(key)
        if framed is None:
            try:
                frame = self._inputs.frame(self._decoded(picture))
            except ValueError as error:  # Such as for a picture that is too narrow.
                raise ImageError(f"image {picture.name}: the model's processor refuses it: {error}") from None
            framed = self._with_photo(frame, key)
            if self._frozen_tower:
                self._cache.add(key, framed)
        return of_this_step.setdefault(key, framed)

    def of_row(self, row: Row, wording: Wording, of_this_step: dict[bytes, Framed]) -> Example:
        """`of_this_step` keeps the step's pictures, so that each is read from the cache or worked out only once."""
        assert row.target is not None
        check_row(row)
        with located(row.place):
            picture = open_picture(row.image) if row.image else None
        size = picture.size if picture else None
        text = self._codec.prompt(row, wording, size)
        answer = self._codec.answer(row, row.target, size)
        with located(row.place):
            framed = self._framed_once(picture, of_this_step) if picture else self.framed(None)
            return self.of_text(framed, text, answer, get_image=lambda: self._decoded(picture) if picture else None)

    def of_text(self, framed: Framed, text: str, answer: str, get_image: Callable[[], Image.Image | None]) -> Example:
        frame, photo = framed
        prompt = self._inputs.framed(frame, text) if self._inputs.frames_are_exact else None
        if prompt:
            # The prompt's last token predicts the answer, and so cannot be shared.
            head = len(frame.head) if photo and len(frame.head) < len(prompt.ids) else 0
            return self._example(prompt, answer, photo, head)
        prompt = self._inputs.prompt(replace(frame, image=frame.image or get_image()), text)
        return self._example(prompt, answer, photo and Photo(photo.key, prompt.picture), head=0)

    def _example(self, prompt: Prompt, answer: str, photo: Photo | None, head: int) -> Example:
        labels = self._inputs.template.answer_ids(answer)
        ids = torch.tensor([*prompt.ids, *labels[:-1]])
        context = self._inputs.context
        if context and len(ids) > context:
            raise UnusableRow(f"its picture, prompt and target take {len(ids):,} tokens, and the model has {context:,}")

        marks = {}
        for name, (of_prompt,) in prompt.marks.items():
            of_answer = of_prompt[-1:].repeat_interleave(len(labels) - 1, dim=0)
            if self.answer_mark is not None:
                of_answer.fill_(self.answer_mark)
            marks[name] = torch.cat([of_prompt, of_answer])
        return Example(ids=ids, labels=torch.tensor(labels), marks=marks, photo=photo, head=head)
