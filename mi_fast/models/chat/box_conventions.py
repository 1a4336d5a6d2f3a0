"""The conventions in which chat models write a box. Rows and results are always in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.geometry import Box, Size, clip

ConventionName = Literal["0-1000", "0-1000-yx", "0-100", "fractions", "pixels"]
# It does not depend on how a model resizes the picture, and takes fewer tokens than fractions do.
DEFAULT_CONVENTION: ConventionName = "0-1000"
CONVENTION_HELP = (
    "How a chat model is shown boxes, and how its own are read: 0-1000 (Qwen2-VL, Qwen3-VL, InternVL), "
    "0-1000-yx (Gemini: y before x), 0-100, fractions (LLaVA) or pixels. Rows and results stay in pixels."
)
_PIXEL_DECIMALS = 2
_OVERFLOW = 1.2


@dataclass(frozen=True, kw_only=True)
class BoxConvention:
    span: int | None  # What the right and the bottom edge are called. None for pixels.
    decimals: int = 0
    y_first: bool = False

    def _spans(self, size: Size) -> Size:
        return size if self.span is None else (self.span, self.span)

    def _ordered(self, numbers: Sequence[float]) -> Box:
        """From x-first order to this convention's, or back."""
        first, second, third, fourth = numbers
        return Box(second, first, fourth, third) if self.y_first else Box(first, second, third, fourth)

    def write(self, box_px: Box, size: Size) -> str:
        scaled = _rescaled(clip(box_px, *size), old=size, new=self._spans(size))
        return "[" + ", ".join(f"{number:.{self.decimals}f}" for number in self._ordered(scaled)) + "]"

    def read(self, numbers: Sequence[float], size: Size) -> Box:
        """In pixels, and clipped to the picture."""
        scaled = _rescaled(self._ordered(numbers), old=self._spans(size), new=size)
        return Box(*(round(float(number), _PIXEL_DECIMALS) for number in clip(scaled, *size)))

    def overflows(self, numbers: Sequence[float], size: Size) -> bool:
        """Whether a box lies so far outside the picture that it is likely in another convention."""
        box = self._ordered(numbers)
        width, height = self._spans(size)
        return max(box.x0, box.x1) > _OVERFLOW * width or max(box.y0, box.y1) > _OVERFLOW * height

    def pattern(self) -> str:
        return "[ymin, xmin, ymax, xmax]" if self.y_first else "[xmin, ymin, xmax, ymax]"

    def statement(self, size: Size) -> str:
        """What a prompt says of the convention."""
        if self.span is None:
            width, height = size
            return f"A box is {self.pattern()}, in pixels of the {width} x {height} image."
        return f"A box is {self.pattern()}, with coordinates from 0 to {self.span} across the image."


def _rescaled(box: Box, *, old: Size, new: Size) -> Box:
    x_scale = new[0] / old[0]
    y_scale = new[1] / old[1]
    return Box(box.x0 * x_scale, box.y0 * y_scale, box.x1 * x_scale, box.y1 * y_scale)


_CONVENTIONS: dict[str, BoxConvention] = {
    "0-1000": BoxConvention(span=1000),
    "0-1000-yx": BoxConvention(span=1000, y_first=True),
    "0-100": BoxConvention(span=100, decimals=1),
    "fractions": BoxConvention(span=1, decimals=3),
    "pixels": BoxConvention(span=None),
}


def convention_named(name: str) -> BoxConvention:
    if name not in _CONVENTIONS:
        raise UserError(f"box_convention is one of {', '.join(_CONVENTIONS)}, not {brief(name)}")
    return _CONVENTIONS[name]
