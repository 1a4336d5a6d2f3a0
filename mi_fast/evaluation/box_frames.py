"""Notices predicted boxes that are written in another frame than their references, and so would all score 0."""

from collections import Counter

from mi_fast.data.box_input import looks_like_fractions, to_corners
from mi_fast.metrics.boxes import IOU_THRESHOLD
from mi_fast.runtime.errors import UserError
from mi_fast.schema.geometry import Box, area, iou
from mi_fast.schema.predictions import Prediction

_NO_ACCIDENT_IOU = 0.9  # A box that is merely too small also overlaps better when it is read as xywh.
_FRACTIONS = "are in other units than their references, fractions against pixels; write both in pixels"
_XYWH = "look like [x, y, width, height], and their references do not; write both as corners, [x0, y0, x1, y1]"


def _doubt(found: Box, wanted: list[Box]) -> str | None:
    """What a wrong box suggests about the file, if anything."""

    def overlap(box: Box) -> float:
        return max(iou(box, right) for right in wanted)

    if overlap(found) >= IOU_THRESHOLD:
        return None
    are_wanted_fractions = all(looks_like_fractions(right) for right in wanted)
    if any(found) and looks_like_fractions(found) != are_wanted_fractions:
        return _FRACTIONS
    enough = _NO_ACCIDENT_IOU if area(found) else IOU_THRESHOLD
    return _XYWH if overlap(to_corners(found, "xywh")) >= enough else None


class BoxFrames:
    """Follows the lines of one task. A few odd boxes are the model's mistakes; most of them are the file's."""

    def __init__(self) -> None:
        self._compared = 0
        self._doubts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}

    def add(self, line: Prediction) -> None:
        wanted = [box for right in line.references for box in right.boxes]
        if not wanted or not line.value.boxes or line.is_from_evaluate or line.raw is not None:
            return
        self._compared += 1
        doubt = _doubt(line.value.boxes[0], wanted)
        if doubt == _FRACTIONS or (doubt == _XYWH and not line.names_box_format):
            self._doubts[doubt] += 1
            self._first_places.setdefault(doubt, line.place)

    def check(self) -> None:
        for doubt, count in self._doubts.items():
            if count > self._compared / 2:
                place = self._first_places[doubt]
                raise UserError(f"{place}: {count:,} of this task's {self._compared:,} predicted boxes {doubt}")
