"""What a field, option or target can be, and how each is written in JSON."""

import math
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.geometry import Box


class ImageCodes(NamedTuple):
    """A picture that enters the sequence as VQ-GAN codes."""

    path: str


Part = str | Box | ImageCodes
Kind = Literal["text", "box", "boxes", "parts", "image"]


class Value(NamedTuple):
    kind: Kind
    parts: tuple[Part, ...]

    @property
    def boxes(self) -> list[Box]:
        return [part for part in self.parts if isinstance(part, Box)]

    @property
    def is_empty_list(self) -> bool:
        """`[]` is parsed as no boxes, but it may as well be a list of texts."""
        return not self.parts

    @property
    def text(self) -> str:
        """For text metrics and messages: boxes are spelt as whole pixels."""
        return "".join([part if isinstance(part, str) else _spelt(part) for part in self.parts]).strip()

    def to_json(self) -> Any:
        parts = [_part_to_json(part) for part in self.parts]
        if self.kind == "parts":
            return {"parts": parts}
        return parts if self.kind == "boxes" else parts[0]


def _spelt(part: Box | ImageCodes) -> str:
    return part.path if isinstance(part, ImageCodes) else " {:.0f} {:.0f} {:.0f} {:.0f}".format(*part)


def _part_to_json(part: Part) -> Any:
    if isinstance(part, str):
        return part
    return list(part) if isinstance(part, Box) else {"image": part.path}


def _is_number(raw: object) -> bool:
    return isinstance(raw, int | float) and not isinstance(raw, bool)


def is_box(raw: object) -> bool:
    return isinstance(raw, list | tuple) and len(raw) == 4 and all(map(_is_number, raw))


def _finite(number: float) -> float:
    if (isinstance(number, float) and not math.isfinite(number)) or abs(number) > 1e300:
        raise UserError(f"{brief(number)} is not a finite number")
    return number


def scalar_text(raw: object) -> str | None:
    """Text as it is, and numbers and booleans as they are typed. Spreadsheets save 2 as 2.0, so both give "2"."""
    if isinstance(raw, str):
        return raw
    if isinstance(raw, bool):
        return str(raw).lower()
    if isinstance(raw, int | float):
        return str(_finite(raw)).removesuffix(".0")
    return None


def parse_value(
    raw: object, make_box: Callable[[Box], Box] = lambda box: box, find_image: Callable[[str], str] = str
) -> Value:
    """`make_box` converts and checks each box; `find_image` resolves each path."""
    if isinstance(raw, str):  # By far the commonest.
        return Value("text", (raw,))

    def part_of(item: Any) -> Part | None:
        if is_box(item):
            return make_box(Box(*map(_finite, item)))
        if isinstance(item, dict) and item.keys() == {"image"} and isinstance(item["image"], str | os.PathLike):
            return ImageCodes(find_image(str(item["image"])))
        return scalar_text(item)

    if (single := part_of(raw)) is not None:
        return Value("text" if isinstance(single, str) else "box" if isinstance(single, Box) else "image", (single,))
    mixed = isinstance(raw, dict) and raw.keys() == {"parts"}
    items = raw["parts"] if mixed and isinstance(raw, dict) else raw
    if isinstance(items, list | tuple):
        if not mixed and (numbers := sum(map(_is_number, items))):
            raise UserError(f"{brief(raw)} has {numbers} numbers, and a box is four and nothing else: [x0, y0, x1, y1]")
        parts = tuple(part for item in items if (part := part_of(item)) is not None)
        if len(parts) == len(items):
            texts = [part for part in parts if isinstance(part, str)]
            if mixed:
                return Value("text", ("".join(texts),)) if len(texts) == len(parts) else Value("parts", parts)
            if all(isinstance(part, Box) for part in parts):
                return Value("boxes", parts)
            if len(texts) == len(parts):
                return Value("text", (", ".join(texts),))
    raise UserError(
        f"{brief(raw)} is not text, a number, a box, a list of texts or of boxes, "
        '{"parts": [...]} or {"image": path}'
    )
