"""A row and a wording as one user turn, a target as the answer's text, and a model's text as a value."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mi_fast.data.pictures import open_picture
from mi_fast.models.chat.box_conventions import DEFAULT_CONVENTION, convention_named
from mi_fast.models.chat.box_reading import find_boxes, says_no_box
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, located
from mi_fast.schema.geometry import Box, Size, check_inside
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.rows import Row
from mi_fast.schema.templates import OPTIONS
from mi_fast.schema.values import ImageCodes, Part, Value

if TYPE_CHECKING:
    from mi_fast.models.answerer import Wording

PROMPT_VERSION = 1  # Stored with results. Raise it when a row's prompt changes.

_CHOOSE = "Answer with one of the options, exactly as it is written."
_ANSWER_RULES = {
    "box": "Answer with the box alone.",
    "boxes": "Answer with a list of boxes alone, or with [] if there is none.",
}
_END_OF_THOUGHT = "</think>"
# Models that are asked for a box alone still wrap it like this, and the length limit must leave room for that.
_WORDY_BOX = '```json\n[{"bbox_2d": [1000, 1000, 1000, 1000], "label": "object"}]\n```'
_NO_SIZE = (1, 1)  # For a row that has no use for its picture's size.


def _values(row: Row) -> Iterator[Value]:
    yield from row.fields.values()
    yield from row.options
    yield from row.references


def _has_boxes(row: Row) -> bool:
    return row.output in BOX_OUTPUTS or any(value.boxes for value in _values(row))


def _size_for(row: Row, known: Size | None) -> Size:
    if known:
        return known
    if not row.image or not _has_boxes(row):
        return _NO_SIZE
    with located(row.place):
        return open_picture(row.image).size


def check_row(row: Row) -> None:
    """Refuses what cannot be put to a chat model. Reads no picture."""
    has_codes = any(isinstance(part, ImageCodes) for value in _values(row) for part in value.parts)
    if has_codes or row.output == "image":
        raise UserError(
            f"{row.place}: a chat model takes one picture, as `image`, and answers in text; "
            'only OFA reads and writes {"image": ...}'
        )
    if row.output in BOX_OUTPUTS and not row.image:
        raise UserError(f"{row.place}: a box is asked for, but the row has no image")


def sample_answer(text: str, boxes: int) -> str:
    """A text as long as an answer with that text and so many boxes may be. Its tokens give `answer_length`."""
    return text + _WORDY_BOX * boxes


class ChatCodec:
    """`size` is the row's picture's, as `Picture.size` gives it. Without it, a row with boxes has its picture read."""

    def __init__(self, box_convention: str | None = None) -> None:
        self.box_convention = box_convention or DEFAULT_CONVENTION
        self._convention = convention_named(self.box_convention)
        self._has_doubted = False

    def describe(self) -> dict[str, object]:
        """For `Answerer.describe`."""
        return {"box_convention": self.box_convention, "prompt_version": PROMPT_VERSION}

    def prompt(self, row: Row, wording: "Wording", size: Size | None = None) -> str:
        """The text of the user's turn: the instruction, and then how boxes are written and how to answer."""
        size = _size_for(row, size)
        template = wording.template
        shown: list[Value] = []
        text = template.texts[0]
        with located(row.place):
            for slot, following in zip(template.slots, template.texts[1:]):
                if slot == OPTIONS:
                    shown += wording.shown_options
                    text = _on_own_lines(text, self._option_list(wording.shown_options, size), following)
                else:
                    shown.append(row.fields[slot])
                    text += self._written(row.fields[slot], size) + following

        notes = []
        if row.output in BOX_OUTPUTS or any(value.boxes for value in shown):
            notes.append(self._convention.statement(size))
        if OPTIONS in template.slots:
            notes.append(_CHOOSE)
        elif row.output in _ANSWER_RULES:
            notes.append(_ANSWER_RULES[row.output])
        return "\n".join([text.rstrip("\n"), *notes]) if notes else text

    def answer(self, row: Row, value: Value, size: Size | None = None) -> str:
        """A target or an option of the row, as the assistant's turn."""
        if value.kind == "text":
            return self._written(value, _NO_SIZE)
        if value.is_empty_list:
            return "[]" if row.output in BOX_OUTPUTS else ""
        size = _size_for(row, size)
        if row.output == "boxes" and value.kind == "box":
            value = Value("boxes", value.parts)
        with located(row.place):
            return self._written(value, size)

    def read(self, row: Row, text: str, size: Size | None = None) -> Value:
        """What the model wrote, with its boxes in pixels. Text in which no box is wanted or found stays as it is."""
        text = text.strip()
        as_text = Value("text", (text,))
        wants_boxes = row.output in BOX_OUTPUTS
        if not wants_boxes and not any(value.boxes for value in (*row.options, *row.references)):
            return as_text

        size = _size_for(row, size)
        _, _, conclusion = text.rpartition(_END_OF_THOUGHT)
        if not wants_boxes:
            return self._text_with_boxes(row, conclusion.strip(), size)
        if says_no_box(conclusion):
            return Value("boxes", ())
        return self._boxes(row, conclusion, size) or as_text

    def _written(self, value: Value, size: Size) -> str:
        parts = [part if isinstance(part, str) else self._written_box(part, size) for part in value.parts]
        if value.kind == "boxes" and parts:
            return f"[{', '.join(parts)}]"
        return "".join(parts)

    def _written_box(self, box: Box | ImageCodes, size: Size) -> str:
        if isinstance(box, ImageCodes):
            raise UserError('only OFA reads and writes {"image": ...}')
        check_inside(box, size)
        return self._convention.write(box, size)

    def _option_list(self, options: Sequence[Value], size: Size) -> str:
        """Without letters, so that the answer is an option's own text, in whatever order they are shown."""
        # An option's later lines are indented, so that it cannot spell another option.
        items = ["- " + self._written(option, size).replace("\n", "\n  ") for option in options]
        return "\n".join(["Options:", *items])

    def _as_read(self, box: Box, size: Size) -> Box:
        """What comes back when a model copies that box from the prompt, where it is rounded."""
        (found,) = find_boxes(self._convention.write(box, size), self._convention, size)
        return found.box_px

    def _boxes(self, row: Row, text: str, size: Size) -> Value | None:
        written = find_boxes(text, self._convention, size)
        if not self._has_doubted and any(found.overflows for found in written):
            self._has_doubted = True
            say(
                f"{row.place}: the model wrote a box far outside the picture, read as {self.box_convention}. "
                "If it often does, try another --box-convention."
            )
        # A model may give one box twice, in its prose and again in its JSON.
        boxes = list(dict.fromkeys(found.box_px for found in written))
        if not boxes:
            return None
        for option in row.options:
            if [self._as_read(box, size) for box in option.boxes] == boxes:
                return option
        if row.output == "boxes":
            return Value("boxes", tuple(boxes))

        # "The thing at [the question's box] holds the thing at [the answer]."
        given = {self._as_read(box, size) for field in row.fields.values() for box in field.boxes}
        boxes = [box for box in boxes if box not in given] or boxes
        chosen = [option for option in row.options if any(self._as_read(box, size) in boxes for box in option.boxes)]
        if len(chosen) > 1:  # It hedges between options.
            return None
        return chosen[0] if chosen else Value("box", (boxes[0],))

    def _text_with_boxes(self, row: Row, text: str, size: Size) -> Value:
        """A box that is copied from the row becomes the row's own again, so that the text can equal an option."""
        own = {self._as_read(box, size): box for value in _values(row) for box in value.boxes}
        parts: list[Part] = []
        position = 0
        for found in find_boxes(text, self._convention, size):
            parts += [text[position : found.start], own.get(found.box_px, found.box_px)]
            position = found.end
        if not parts:
            return Value("text", (text,))
        return Value("parts", tuple(part for part in (*parts, text[position:]) if part != ""))


def _on_own_lines(before: str, block: str, after: str) -> str:
    if before and not before.endswith("\n"):
        before = before.rstrip(" ") + "\n"
    if after and not after.startswith("\n"):
        after = "\n" + after.lstrip(" ")
    return before + block + after
