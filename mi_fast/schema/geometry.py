"""Boxes as x0, y0, x1, y1 in pixels."""

from collections.abc import Sequence
from typing import NamedTuple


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
