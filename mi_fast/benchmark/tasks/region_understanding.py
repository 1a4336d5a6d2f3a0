"""The geometry of regions. Most of these tasks give one region, and ask how others overlap it.

Overlap is the area of intersection.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from math import isclose

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.fields import SAME_BOX_IOU, box_options, text_options
from mi_fast.benchmark.readers import visual_genome
from mi_fast.benchmark.tasks.marks import Regions, shuffled_boxes
from mi_fast.schema.geometry import Box, area, intersection, iou
from mi_fast.schema.rows import Dropped, Record

_LEAST_REGIONS = 4
_WRONG_BOXES = 3
_BOXES_COMPARED = 6  # More than are shown, since some will tie or lie on each other.
_MOST_TRIES = 16
_NO_SUCH_REGION = "no region of the photo fits the question"


def _one_if_enough_regions(regions: Regions) -> int:
    return 1 if len(regions) >= _LEAST_REGIONS else 0


def _one_if_any_region(regions: Regions) -> int:
    return 1 if len(regions) else 0


def _random_regions(draw: Draw[Regions]) -> Iterator[Box]:
    return shuffled_boxes(draw, draw.data.unpack())


def _is_copy(box: Box, given: Box) -> bool:
    return iou(box, given) >= SAME_BOX_IOU


def _overlapping(draw: Draw[Regions], given: Box) -> Iterator[Box]:
    """In random order, the regions that cut into `given` without being a copy of it."""
    return (box for box in _random_regions(draw) if intersection(box, given) > 0 and not _is_copy(box, given))


def _disjoint(draw: Draw[Regions], given: Box) -> Iterator[Box]:
    """In random order, the regions that are clear of `given`."""
    return (box for box in _random_regions(draw) if intersection(box, given) == 0)


def _first(boxes: Iterator[Box]) -> Box:
    box = next(boxes, None)
    if box is None:
        raise Dropped(_NO_SUCH_REGION)
    return box


def _ask_about_some_region(draw: Draw[Regions], ask: Callable[[Box], Record]) -> Record:
    """Tries the photo's regions as the given one, in random order, until `ask(given)` does not drop the row."""
    for given in islice(_random_regions(draw), _MOST_TRIES):
        with suppress(Dropped):
            return {"region": given} | ask(given)
    raise Dropped(_NO_SUCH_REGION)


def _extreme_overlap(given: Box, boxes: Iterator[Box], *, largest: bool) -> Record:
    """Of the first few `boxes`, the one that shares most or least with `given`, against those that do not tie."""
    overlaps = {box: intersection(box, given) for box in islice(boxes, _BOXES_COMPARED)}
    pick = max if largest else min
    extreme = pick(overlaps.values(), default=0)
    if extreme == 0:
        raise Dropped(_NO_SUCH_REGION)
    answer = _first(box for box, overlap in overlaps.items() if overlap == extreme)
    wrong = [box for box, overlap in overlaps.items() if not isclose(overlap, extreme)]
    return box_options(answer, wrong, most=_WRONG_BOXES)


@task("select_overlap_most_region", visual_genome.regions, rows_in=_one_if_enough_regions)
def most_overlapping(draw: Draw[Regions]) -> Record:
    def ask(given: Box) -> Record:
        one_that_overlaps = _first(_overlapping(draw, given))
        others = (box for box in _random_regions(draw) if not _is_copy(box, given))
        return _extreme_overlap(given, chain([one_that_overlaps], others), largest=True)

    return _ask_about_some_region(draw, ask)


@task("select_overlap_least_region", visual_genome.regions, rows_in=_one_if_enough_regions)
def least_overlapping(draw: Draw[Regions]) -> Record:
    def ask(given: Box) -> Record:
        return _extreme_overlap(given, _overlapping(draw, given), largest=False)

    return _ask_about_some_region(draw, ask)


@task("select_overlaped_region", visual_genome.regions, rows_in=_one_if_enough_regions)
def overlapping_region(draw: Draw[Regions]) -> Record:
    def ask(given: Box) -> Record:
        answer = _first(_overlapping(draw, given))
        return box_options(answer, _disjoint(draw, given), most=_WRONG_BOXES)

    return _ask_about_some_region(draw, ask)


@task("select_nonoverlaped_region", visual_genome.regions, rows_in=_one_if_enough_regions)
def disjoint_region(draw: Draw[Regions]) -> Record:
    def ask(given: Box) -> Record:
        answer = _first(_disjoint(draw, given))
        return box_options(answer, _overlapping(draw, given), most=_WRONG_BOXES)

    return _ask_about_some_region(draw, ask)


@task("if_region_overlap", visual_genome.regions, rows_in=_one_if_enough_regions)
def do_they_overlap(draw: Draw[Regions]) -> Record:
    they_overlap = draw.rng.random() < 0.5

    def ask(given: Box) -> Record:
        others = _overlapping(draw, given) if they_overlap else _disjoint(draw, given)
        return {"other_region": _first(others)}

    answer = "yes" if they_overlap else "no"
    return _ask_about_some_region(draw, ask) | text_options(answer, ("yes", "no"))


@task("region_area", visual_genome.regions, rows_in=_one_if_any_region)
def region_area(draw: Draw[Regions]) -> Record:
    box = _first(_random_regions(draw))
    width, height = draw.size
    return {"region": box, "width": width, "height": height, "target": str(round(area(box)))}
