"""The geometry of regions. Overlap is the area of intersection."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from math import isclose

from mi_fast.benchmark.derivation import Draw, task
from mi_fast.benchmark.readers import (
    visual_genome,
)
from mi_fast.benchmark.rows import SAME_BOX_IOU, box_options, text_options
from mi_fast.benchmark.tasks.marks import (
    Regions,
    shuffled_boxes,
)
from mi_fast.schema.geometry import Box, area, intersection, iou
from mi_fast.schema.rows import Dropped, Record

_WRONG_BOXES = 3
_MOST_TRIES = 16
_NO_SUCH_REGION = "no region of the photo fits the question"


def _one_if_four(regions: Regions) -> int:
    return len(regions) >= 4


def _others(draw: Draw[Regions], given: Box, *, overlapping: bool) -> Iterator[Box]:
    """In random order, the regions that cut into `given` without being a copy of it, or else those clear of it."""
    for box in shuffled_boxes(draw, draw.data.unpack()):
        if (intersection(box, given) > 0) == overlapping and (not overlapping or iou(box, given) < SAME_BOX_IOU):
            yield box


def _first_that_works(draw: Draw[Regions], ask: Callable[[Box], Record]) -> Record:
    """Tries the photo's regions as the given one, in random order, until `ask` can make a row."""
    for given in islice(shuffled_boxes(draw, draw.data.unpack()), _MOST_TRIES):
        with suppress(Dropped):
            return {"region": given} | ask(given)
    raise Dropped(_NO_SUCH_REGION)


def _first(boxes: Iterator[Box]) -> Box:
    if box := next(boxes, None):
        return box
    raise Dropped(_NO_SUCH_REGION)


def _odd_one_out(draw: Draw[Regions], *, overlapping: bool) -> Record:
    def ask(given: Box) -> Record:
        answer = _first(_others(draw, given, overlapping=overlapping))
        return box_options(answer, _others(draw, given, overlapping=not overlapping), _WRONG_BOXES)

    return _first_that_works(draw, ask)


def _extreme(given: Box, boxes: Iterator[Box], *, largest: bool) -> Record:
    """Of some of `boxes`, the one that shares most or least with `given`, against others that do not tie with it."""
    shared = {box: intersection(box, given) for box in islice(boxes, 2 * _WRONG_BOXES)}
    best = (max if largest else min)(shared.values(), default=0)
    answer = _first(box for box in shared if shared[box] == best > 0)
    return box_options(answer, (box for box in shared if not isclose(shared[box], best)), _WRONG_BOXES)


@task("select_overlap_most_region", visual_genome.regions, rows_in=_one_if_four)
def most_overlapping(draw: Draw[Regions]) -> Record:
    def ask(given: Box) -> Record:
        boxes = (box for box in shuffled_boxes(draw, draw.data.unpack()) if iou(box, given) < SAME_BOX_IOU)
        return _extreme(given, chain([_first(_others(draw, given, overlapping=True))], boxes), largest=True)

    return _first_that_works(draw, ask)


@task("select_overlap_least_region", visual_genome.regions, rows_in=_one_if_four)
def least_overlapping(draw: Draw[Regions]) -> Record:
    return _first_that_works(draw, lambda given: _extreme(given, _others(draw, given, overlapping=True), largest=False))


@task("select_overlaped_region", visual_genome.regions, rows_in=_one_if_four)
def overlapping_region(draw: Draw[Regions]) -> Record:
    return _odd_one_out(draw, overlapping=True)


@task("select_nonoverlaped_region", visual_genome.regions, rows_in=_one_if_four)
def disjoint_region(draw: Draw[Regions]) -> Record:
    return _odd_one_out(draw, overlapping=False)


@task("if_region_overlap", visual_genome.regions, rows_in=_one_if_four)
def do_they_overlap(draw: Draw[Regions]) -> Record:
    overlapping = draw.rng.random() < 0.5
    regions = _first_that_works(
        draw, lambda given: {"other_region": _first(_others(draw, given, overlapping=overlapping))}
    )
    return regions | text_options("yes" if overlapping else "no", ("yes", "no"))


@task("region_area", visual_genome.regions, rows_in=bool)
def region_area(draw: Draw[Regions]) -> Record:
    box, (width, height) = _first(shuffled_boxes(draw, draw.data.unpack())), draw.size
    return {"region": box, "width": width, "height": height, "target": str(round(area(box)))}
