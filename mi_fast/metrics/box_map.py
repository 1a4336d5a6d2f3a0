"""COCO's mean average precision, over the IoU thresholds 0.5 to 0.95, for answers that are lists of boxes.

A task's rows are pooled as one category. A list has no confidences, so a box is the less confident the later it comes.
Boxes at the same place in their lists are tied, and the wrong ones among them are taken first. So the order of the
rows has no effect, as it has when pycocotools is given equal scores.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mi_fast.metrics.boxes import box_f1
from mi_fast.metrics.metric import AnsweredRow, Metric, OverTask
from mi_fast.schema.geometry import Box, iou
from mi_fast.schema.outputs import BOX_OUTPUTS

if TYPE_CHECKING:
    from numpy import ndarray

_THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]
_RECALL_LEVELS = 101
_MOST_BOXES = 100  # Of a row.
_ROUNDING = 1e-12


def _hits(overlaps: Sequence[Sequence[float]], threshold: float) -> list[bool]:
    """`overlaps` is [found, wanted]. Each box in turn takes the free one that it overlaps most."""
    taken = set()
    hits = []
    for own in overlaps:
        free = [(overlap, index) for index, overlap in enumerate(own) if overlap >= threshold and index not in taken]
        if free:
            _, index = max(free)
            taken.add(index)
        hits.append(bool(free))
    return hits


def _row_statistics(found: Sequence[Box], wanted: Sequence[Box]) -> list[int]:
    """How many boxes are wanted; then for each that was found a 1, and whether it is a hit at each threshold."""
    overlaps = [[iou(box, right) for right in wanted] for box in found]
    statistics = [len(wanted)]
    for hits in zip(*(_hits(overlaps, threshold) for threshold in _THRESHOLDS)):
        statistics += [1, *hits]
    return statistics


def _measure(rows: Sequence[AnsweredRow]) -> "ndarray":
    import numpy as np

    by_row = [_row_statistics(row.prediction.boxes[:_MOST_BOXES], row.references[0].boxes) for row in rows]
    table = np.zeros((len(rows), max(map(len, by_row))))
    for number, statistics in enumerate(by_row):
        table[number, : len(statistics)] = statistics
    return table


def _combine(means: "ndarray") -> "ndarray":
    import numpy as np

    samples = len(means)
    if means.shape[1] == 1:  # No box was found.
        return np.zeros(samples)
    wanted = means[:, :1, None]
    up_to_place = means[:, 1:].reshape(samples, -1, 1 + len(_THRESHOLDS)).cumsum(axis=1)
    found, hits = up_to_place[..., :1], up_to_place[..., 1:]  # [samples, places, 1 or thresholds]
    precision = hits / found.clip(min=_ROUNDING)
    recall = hits / wanted.clip(min=_ROUNDING)

    # Each level of recall gets the best precision of the places that reach it.
    best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    levels_reached = np.floor(recall * (_RECALL_LEVELS - 1) + _ROUNDING) + 1
    new_levels = np.diff(levels_reached, axis=1, prepend=0)
    return (best_from_here * new_levels).sum(axis=1).mean(axis=1) / _RECALL_LEVELS


BOX_MAP = Metric(
    name="box_map",
    title="box mAP",
    outputs=BOX_OUTPUTS,
    score=box_f1,
    over_task=OverTask(measure=_measure, combine=_combine),
)
