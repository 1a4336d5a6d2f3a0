"""A picture and a text as the model's inputs. The processor runs once for a picture, whatever is asked of it.

It runs with a stand-in text. What surrounds that text is the picture's `Frame`, into which any other text is then set.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import GenerationConfig, PreTrainedConfig, ProcessorMixin

from mi_fast.models.transformers.chat_template import ChatTemplate, Ids, bare_template
from mi_fast.runtime.errors import UserError, brief

_STAND_IN = "Name one two three four five six seven things"
_STAND_IN_MIDDLE = " two three four five six"  # Its tokens do not depend on what surrounds the stand-in.
_OTHER_TEXT = "Is it red, or 12 cm long?"
_TRIAL_SIZE = (96, 24)  # A narrow picture is cut into the fewest tiles.
_MADE_BY_US = ("input_ids", "attention_mask", "labels")
_PICTURE_TOKEN_KEYS = ("image_token_id", "video_token_id")


@dataclass(frozen=True, eq=False)
class Frame:
    """What all prompts on one picture, or on none, have in common."""

    has_picture: bool
    image: Image.Image | None  # It is used again only where a text does not fit into the frame.
    picture: Mapping[str, Any]  # The inputs that describe it, such as `pixel_values`, as a batch of one.
    head: Ids  # The ids before the text, with the picture's.
    tail: Ids
    # The same before the processor has expanded the picture's placeholder.
    short_head: Ids
    short_tail: Ids
    # Inputs with an entry for each token, such as `token_type_ids`: the head's, one for all of the text, the tail's.
    marks: Mapping[str, Tensor]


@dataclass(frozen=True)
class Prompt:
    ids: Ids
    marks: Mapping[str, Tensor]  # Each is [1, len(ids), ...].
    picture: Mapping[str, Any]

    def tensors(self) -> dict[str, Any]:
        """What the processor would return."""
        ids = torch.tensor([self.ids])
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), **self.marks, **self.picture}


def _last_place(part: Ids, whole: Ids) -> int | None:
    places = range(len(whole) - len(part), -1, -1)
    return next((place for place in places if whole[place : place + len(part)] == part), None)


def _is_same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    tensors = [key for key in first if isinstance(first[key], Tensor)]
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in tensors)


class Inputs:
    """`changed` holds the settings of the image processor that the user has changed."""

    def __init__(
        self,
        processor: ProcessorMixin,
        config: PreTrainedConfig,
        generation: GenerationConfig,
        changed: Mapping[str, Any] | None = None,
    ) -> None:
        self.processor = processor
        self.generation = generation
        self.picture_ids: Ids = tuple(
            id for key in _PICTURE_TOKEN_KEYS if (id := getattr(config, key, None)) is not None
        )
        self.context: int | None = getattr(config.get_text_config(), "max_position_embeddings", None)  # In tokens.
        # Some processors have defaults of their own, which would win over those of their image processor.
        defaults = getattr(processor, "images_kwargs", None) or {}
        self._overrides = {key: value for key, value in (changed or {}).items() if key in defaults}

        trial_picture = Image.new("RGB", _TRIAL_SIZE, "teal")
        self.template = self._find_template(trial_picture)
        self._middle = tuple(processor.tokenizer.encode(_STAND_IN_MIDDLE, add_special_tokens=False))[1:]
        self.frames_are_exact = self._frames_are_exact(trial_picture)  # Otherwise the processor runs for each prompt.
        self._frame_without_picture: Frame | None = None
        with suppress(ValueError, TypeError, KeyError):  # Some processors insist on a picture.
            self._frame_without_picture = self._new_frame(None)

    @property
    def needs_picture(self) -> bool:
        return self._frame_without_picture is None

    def frame(self, image: Image.Image | None) -> Frame:
        frame = self._frame_without_picture if image is None else self._new_frame(image)
        if frame is None:
            raise UserError("this model takes no row without a picture")
        return frame

    def prompt(self, frame: Frame, text: str) -> Prompt:
        """One user turn: the picture, and then the text."""
        prompt = self.framed(frame, text) if self.frames_are_exact else None
        if prompt is not None:
            return prompt
        if token := self.template.control_token_in(text):
            raise UserError(f"this model's processor would take {brief(token)} for a control token, not for text")
        return self._processed(self.template, frame.image, text)

    def _find_template(self, picture: Image.Image) -> ChatTemplate:
        own = self.processor.chat_template
        if own := own.get("default") if isinstance(own, dict) else own:
            return ChatTemplate(self.processor, own, self.generation)
        bare = ChatTemplate(self.processor, bare_template(""), self.generation)
        placeholder = getattr(self.processor, "image_token", None)
        if not placeholder or not self.picture_ids:
            return bare
        # Some processors add the placeholder themselves, and would then have it twice.
        marked = ChatTemplate(self.processor, bare_template(str(placeholder)), self.generation)
        counts = {template: self._picture_tokens(template, picture) for template in (marked, bare)}
        return min(counts, key=lambda template: counts[template] or float("inf"))

    def _picture_tokens(self, template: ChatTemplate, picture: Image.Image) -> int:
        try:
            return self._processed(template, picture, _STAND_IN).ids.count(self.picture_ids[0])
        except (ValueError, StopIteration):  # There are too few placeholders, or too many.
            return 0

    def _processed(self, template: ChatTemplate, image: Image.Image | None, text: str) -> Prompt:
        rendered = template.rendered(text, has_picture=image is not None)
        options = dict(self._overrides)
        start = self.processor.tokenizer.bos_token
        if start and rendered.startswith(start):  # The rule of the processor's own `apply_chat_template`.
            options["add_special_tokens"] = False
        images = None if image is None else [[image]]
        made = self.processor(text=[rendered], images=images, return_tensors="pt", **options)

        ids = made["input_ids"]
        others = {key: value for key, value in made.items() if key not in _MADE_BY_US}
        marks = {key: value for key, value in others.items() if self._is_mark(key, value, ids)}
        picture = {key: value for key, value in others.items() if key not in marks}
        return Prompt(ids=tuple(ids[0].tolist()), marks=marks, picture=picture)

    @staticmethod
    def _is_mark(key: str, value: object, ids: Tensor) -> bool:
        is_of_picture = key.startswith(("pixel_", "qformer_"))  # Their sizes may equal the prompt's length by chance.
        return isinstance(value, Tensor) and value.shape[:2] == ids.shape and not is_of_picture

    def _new_frame(self, image: Image.Image | None) -> Frame:
        whole = self._processed(self.template, image, _STAND_IN)
        ids = whole.ids
        has_picture = image is not None
        short = self.template.prompt_ids(_STAND_IN, has_picture=has_picture)
        start = _last_place(self._middle, ids)
        short_start = _last_place(self._middle, short)
        if start is None or short_start is None:  # The text is not among the ids, so that no other will fit in.
            return Frame(
                has_picture, image, whole.picture, head=ids, tail=(), short_head=short, short_tail=(), marks={}
            )

        # The text reaches back to the last control token, across which no tokens merge.
        shift = short_start - start
        end = start
        while min(start, start + shift) > 0 and ids[start - 1] == short[start - 1 + shift]:
            if ids[start - 1] in self.template.added_ids:
                break
            start -= 1
        while end < len(ids) and end + shift < len(short) and ids[end] == short[end + shift]:
            end += 1
        return Frame(
            has_picture=has_picture,
            image=image,
            picture=whole.picture,
            head=ids[:start],
            tail=ids[end:],
            short_head=short[: start + shift],
            short_tail=short[end + shift :],
            marks={key: torch.cat([mark[:, : start + 1], mark[:, end:]], dim=1) for key, mark in whole.marks.items()},
        )

    def framed(self, frame: Frame, text: str) -> Prompt | None:
        """None if the text changes the tokens around it."""
        short = self.template.prompt_ids(text, has_picture=frame.has_picture)
        start = len(frame.short_head)
        end = len(short) - len(frame.short_tail)
        if short[:start] != frame.short_head or short[end:] != frame.short_tail or end < start:
            return None
        repeats = torch.tensor([1] * len(frame.head) + [end - start] + [1] * len(frame.tail))
        marks = {key: mark.repeat_interleave(repeats, dim=1) for key, mark in frame.marks.items()}
        return Prompt(ids=frame.head + short[start:end] + frame.tail, marks=marks, picture=frame.picture)

    def _frames_are_exact(self, picture: Image.Image) -> bool:
        framed = self.framed(self._new_frame(picture), _OTHER_TEXT)
        processed = self._processed(self.template, picture, _OTHER_TEXT)
        return framed is not None and _is_same(framed.tensors(), processed.tensors())
