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


def area(box: Sequence[float]) -> float:
    width = max(box[2] - box[0], 0)
    height = max(box[3] - box[1], 0)
    return width * height


def intersection(a: Sequence[float], b: Sequence[float]) -> float:
    """The area that two boxes share."""
    width = min(a[2], b[2]) - max(a[0], b[0])
    height = min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0
    return width * height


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
