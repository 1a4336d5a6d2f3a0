"""Boxes as x0, y0, x1, y1 in pixels, and the pictures that they lie in."""

from collections.abc import Sequence
from typing import NamedTuple

from mi_fast.runtime.errors import UnusableRow

Size = tuple[int, int]  # Width and height in pixels.

# Annotation tools overshoot an edge by a little. More than this means another frame or another picture.
_OVERSHOOT_FRACTION = 0.05
_OVERSHOOT_PX = 2


class Box(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float


# A build calls these millions of times, and a comparison takes a fifth of the time of `min` or `max`.
def area(box: Sequence[float]) -> float:
    x0, y0, x1, y1 = box
    return (x1 - x0) * (y1 - y0) if x1 > x0 and y1 > y0 else 0


def intersection(a: Sequence[float], b: Sequence[float]) -> float:
    """The area that two boxes share."""
    a_x0, a_y0, a_x1, a_y1 = a
    b_x0, b_y0, b_x1, b_y1 = b
    width = (a_x1 if a_x1 < b_x1 else b_x1) - (a_x0 if a_x0 > b_x0 else b_x0)
    if width <= 0:
        return 0
    height = (a_y1 if a_y1 < b_y1 else b_y1) - (a_y0 if a_y0 > b_y0 else b_y0)
    return width * height if height > 0 else 0


def iou(a: Sequence[float], b: Sequence[float]) -> float:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared) if shared else 0.0


def clip(box: Sequence[float], width: float, height: float) -> Box:
    x0, y0, x1, y1 = box
    return Box(
        min(max(x0, 0), width),
        min(max(y0, 0), height),
        min(max(x1, 0), width),
        min(max(y1, 0), height),
    )


def check_inside(box: Box, size: Size) -> None:
    width, height = size
    inside = clip(box, width, height)
    slack_x = _OVERSHOOT_PX + _OVERSHOOT_FRACTION * width
    slack_y = _OVERSHOOT_PX + _OVERSHOOT_FRACTION * height
    overshoot_x = max(abs(box.x0 - inside.x0), abs(box.x1 - inside.x1))
    overshoot_y = max(abs(box.y0 - inside.y0), abs(box.y1 - inside.y1))
    if not area(inside) or overshoot_x > slack_x or overshoot_y > slack_y:
        raise UnusableRow(
            f"the box {list(box)} lies outside the {width} x {height} picture; boxes are pixels of the picture "
            'after EXIF rotation, unless the row says "orientation": "stored"'
        )
