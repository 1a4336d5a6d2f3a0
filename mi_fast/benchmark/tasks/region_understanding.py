"""The geometry of regions. Overlap is the area of intersection."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import isclose

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    visual_genome,
)
from mi_fast.benchmark.rows import (
    SAME_BOX_IOU,
    Dropped,
    Row,
    box_options,
    text_options,
)
from mi_fast.benchmark.tasks.marks import (
    Regions,
    shuffled_boxes,
)
from mi_fast.tokens.geometry import Box, area, intersection, iou

_WRONG_BOXES = 3
_NO_SUCH_REGION = "no region of the photo fits the question"


def _one_if_four(regions: Regions) -> int:
    return len(regions) >= 4


def _random_region(draw: Draw[Regions]) -> Box:
    if box := next(shuffled_boxes(draw, draw.data.unpack()), None):
        return box
    raise Dropped(_NO_SUCH_REGION)


def _others(draw: Draw[Regions], given: Box, *, overlapping: bool) -> Iterator[Box]:
    """In random order, the regions that cut into `given` without being a copy of it, or else those clear of it."""
    for box in shuffled_boxes(draw, draw.data.unpack()):
        if (intersection(box, given) > 0) == overlapping and (not overlapping or iou(box, given) < SAME_BOX_IOU):
            yield box


def _given_and_other(draw: Draw[Regions], *, overlapping: bool) -> tuple[Box, Box]:
    for given in shuffled_boxes(draw, draw.data.unpack()):
        if other := next(_others(draw, given, overlapping=overlapping), None):
            return given, other
    raise Dropped(_NO_SUCH_REGION)


def _odd_one_out(draw: Draw[Regions], *, overlapping: bool) -> Row:
    given, answer = _given_and_other(draw, overlapping=overlapping)
    return {"region": given} | box_options(answer, _others(draw, given, overlapping=not overlapping), _WRONG_BOXES)


def _extreme(given: Box, boxes: list[Box], best: Callable[..., Box]) -> Row:
    answer = best(boxes, key=lambda box: intersection(box, given))
    wrong = (box for box in boxes if not isclose(intersection(box, given), intersection(answer, given)))
    return {"region": given} | box_options(answer, wrong, _WRONG_BOXES)


@task("select_overlap_most_region", visual_genome.regions, rows_in=_one_if_four)
def most_overlapping(draw: Draw[Regions]) -> Row:
    given, other = _given_and_other(draw, overlapping=True)
    rest = (box for box in shuffled_boxes(draw, draw.data.unpack()) if iou(box, given) < SAME_BOX_IOU)
    return _extreme(given, [other, *islice(rest, 2 * _WRONG_BOXES)], max)


@task("select_overlap_least_region", visual_genome.regions, rows_in=_one_if_four)
def least_overlapping(draw: Draw[Regions]) -> Row:
    given, other = _given_and_other(draw, overlapping=True)
    return _extreme(given, [other, *islice(_others(draw, given, overlapping=True), 2 * _WRONG_BOXES)], min)


@task("select_overlaped_region", visual_genome.regions, rows_in=_one_if_four)
def overlapping_region(draw: Draw[Regions]) -> Row:
    return _odd_one_out(draw, overlapping=True)


@task("select_nonoverlaped_region", visual_genome.regions, rows_in=_one_if_four)
def disjoint_region(draw: Draw[Regions]) -> Row:
    return _odd_one_out(draw, overlapping=False)


@task("if_region_overlap", visual_genome.regions, rows_in=_one_if_four)
def do_they_overlap(draw: Draw[Regions]) -> Row:
    overlapping = draw.rng.random() < 0.5
    given, other = _given_and_other(draw, overlapping=overlapping)
    return {"region": given, "other_region": other} | text_options("yes" if overlapping else "no", ("yes", "no"))


@task("region_area", visual_genome.regions, rows_in=bool)
def region_area(draw: Draw[Regions]) -> Row:
    box, (width, height) = _random_region(draw), draw.size
    return {"region": box, "width": width, "height": height, "target": str(round(area(box)))}
