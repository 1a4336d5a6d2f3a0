"""Boxes as x0, y0, x1, y1 in pixels."""

from collections.abc import Sequence
from typing import NamedTuple

from mi_fast.runtime.errors import UnusableRow

Size = tuple[int, int]  # Width and height in pixels.

# Annotation tools overshoot an edge by a little. More than this means another frame or another picture.
_OVERSHOOT_FRACTION, _OVERSHOOT_PX = 0.05, 2


class Box(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float


def area(box: Sequence[float]) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def intersection(a: Sequence[float], b: Sequence[float]) -> float:
    """The area that two boxes share."""
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Sequence[float], b: Sequence[float]) -> float:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared) if shared else 0.0


def clip(box: Sequence[float], width: float, height: float) -> Box:
    x0, y0, x1, y1 = box
    return Box(min(max(x0, 0), width), min(max(y0, 0), height), min(max(x1, 0), width), min(max(y1, 0), height))


def check_inside(box: Box, size: Size) -> None:
    inside = clip(box, *size)
    slack = [_OVERSHOOT_PX + _OVERSHOOT_FRACTION * side for side in size * 2]
    if not area(inside) or any(abs(given - kept) > most for given, kept, most in zip(box, inside, slack)):
        raise UnusableRow(
            f"the box {list(box)} lies outside the {size[0]} x {size[1]} picture; boxes are pixels of the picture "
            'after EXIF rotation, unless the row says "orientation": "stored"'
        )
