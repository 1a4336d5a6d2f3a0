"""Boxes as people write them: as corners or xywh, and sometimes as text or in fractions."""

import re
from collections.abc import Sequence

from mi_fast.data.literals import parse_literal
from mi_fast.runtime.errors import UserError
from mi_fast.schema.geometry import Box
from mi_fast.schema.values import Value, is_box

BOX_FORMATS = ("xyxy", "xywh")
_FRACTION_SLACK = 0.1  # Fractions overshoot an edge too.
_MAX_TEXT_CHARS = 1 << 16
_BARE_NUMBERS = re.compile(r"(-?[\d.]+[,;\s]+){3}-?[\d.]+")


def to_corners(given: Box, box_format: str | None) -> Box:
    if box_format != "xywh":
        return given
    x, y, width, height = given
    return Box(x, y, x + width, y + height)


def looks_like_fractions(box: Box) -> bool:
    return min(box) > -_FRACTION_SLACK and max(box) < 1 + _FRACTION_SLACK


def check_corners(given: Box, box_format: str | None) -> None:
    box = to_corners(given, box_format)
    if box.x1 > box.x0 and box.y1 > box.y0:
        return
    could_be_xywh = box_format is None and given.x1 > 0 and given.y1 > 0
    hint = '; if it is [x, y, width, height], add "box_format": "xywh"' if could_be_xywh else ""
    raise UserError(f"the box {list(given)} is empty or inverted: boxes are [x0, y0, x1, y1]{hint}")


def pixel_box(given: Box, box_format: str | None) -> Box:
    """The corners of a row's box, which must be sound and in pixels."""
    check_corners(given, box_format)
    box = to_corners(given, box_format)
    if max(given) <= 1 or looks_like_fractions(box):
        raise UserError(f"the box {list(given)} looks like fractions of the picture; boxes are in pixels")
    return box


def check_is_no_bare_list(references: Sequence[Value]) -> None:
    """For a question whose answer is a list of boxes, where [box, box] could mean one answer or two."""
    if len(references) > 1 and all(right.kind == "box" for right in references):
        raise UserError(
            "references is a list of right answers: write [[box, box]] for one answer of several boxes, "
            "or [[box], [box]] if either box alone is right"
        )


def boxes_in_text(text: str) -> list[list[float]] | None:
    """The boxes of a text that is a box or a list of them and nothing else, such as "(8, 6, 32, 24)" or "8 6 32 24"."""
    text = text.strip()
    if len(text) > _MAX_TEXT_CHARS:
        return None
    if _BARE_NUMBERS.fullmatch(text):
        text = f"[{text.replace(';', ',')}]"
    parsed = parse_literal(text)
    if not isinstance(parsed, list):
        return None
    if is_box(parsed):
        return [parsed]
    return parsed if all(map(is_box, parsed)) else None
