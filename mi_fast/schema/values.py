"""What a field, option or target can be, and how each is written in JSON."""

import math
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.geometry import Box

_LARGEST_NUMBER = 1e300  # JSON allows whole numbers that no float can hold.


class ImageCodes(NamedTuple):
    """A picture file inside a field or an answer. It enters the sequence as VQ-GAN codes."""

    path: str


Part = str | Box | ImageCodes
Kind = Literal["text", "box", "boxes", "parts", "image"]


class Value(NamedTuple):
    """Text, a box or an image is one part. "boxes" has any number of boxes, and "parts" a mixture."""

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
    if (isinstance(number, float) and not math.isfinite(number)) or abs(number) > _LARGEST_NUMBER:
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


def _parse_part(raw: Any, make_box: Callable[[Box], Box], find_image: Callable[[str], str]) -> Part | None:
    """None for anything but text, a number, a box or {"image": path}."""
    if is_box(raw):
        return make_box(Box(*map(_finite, raw)))
    if isinstance(raw, dict) and raw.keys() == {"image"} and isinstance(raw["image"], str | os.PathLike):
        return ImageCodes(find_image(str(raw["image"])))
    return scalar_text(raw)


def _kind_of(part: Part) -> Kind:
    if isinstance(part, str):
        return "text"
    return "box" if isinstance(part, Box) else "image"


def _not_a_value(raw: object) -> UserError:
    return UserError(
        f"{brief(raw)} is not text, a number, a box, a list of texts or of boxes, "
        '{"parts": [...]} or {"image": path}'
    )


def parse_value(
    raw: Any, make_box: Callable[[Box], Box] = lambda box: box, find_image: Callable[[str], str] = str
) -> Value:
    """`make_box` converts and checks each box; `find_image` resolves each path."""
    if isinstance(raw, str):  # By far the commonest.
        return Value("text", (raw,))
    single = _parse_part(raw, make_box, find_image)
    if single is not None:
        return Value(_kind_of(single), (single,))

    is_mixture = isinstance(raw, dict) and raw.keys() == {"parts"}
    items = raw["parts"] if is_mixture else raw
    if not isinstance(items, list | tuple):
        raise _not_a_value(raw)
    if not is_mixture and (numbers := sum(map(_is_number, items))):
        raise UserError(f"{brief(raw)} has {numbers} numbers, and a box is four and nothing else: [x0, y0, x1, y1]")
    parsed = [_parse_part(item, make_box, find_image) for item in items]
    parts = tuple(part for part in parsed if part is not None)
    if len(parts) < len(items):
        raise _not_a_value(raw)

    texts = [part for part in parts if isinstance(part, str)]
    is_all_text = len(texts) == len(parts)
    if is_mixture:
        return Value("text", ("".join(texts),)) if is_all_text else Value("parts", parts)
    if all(isinstance(part, Box) for part in parts):
        return Value("boxes", parts)
    if is_all_text:
        return Value("text", (", ".join(texts),))
    raise _not_a_value(raw)
