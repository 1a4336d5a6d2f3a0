"""The geometry of regions. Most of these tasks give one region, and ask how others overlap it.

Overlap is the area of intersection.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from mi_fast.benchmark.derivation import task
from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.fields import SAME_BOX_IOU, text_options
from mi_fast.benchmark.readers import visual_genome
from mi_fast.benchmark.tasks.box_sizes import Proposal, options_of_any_size
from mi_fast.benchmark.tasks.marks import Regions, shuffled_boxes
from mi_fast.schema.geometry import Box, area, intersection, iou
from mi_fast.schema.rows import Dropped, Record

_LEAST_REGIONS = 4
_WRONG_BOXES = 3
_FEW_BOXES = 14
_GIVENS_AMONG_FEW = 6
_MORE_BOXES = 36
_ANSWERS_TRIED = 4  # For one given region.
_TIE_PX = 0.5  # Overlaps that differ by less are equal.
_MOST_TRIES = 16
_NO_SUCH_REGION = "no region of the photo fits the question"

_IsWrong = Callable[[float, float], bool]  # Takes a box's overlap and the answer's.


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


def _givens_and_others(draw: Draw[Regions]) -> Iterator[tuple[Box, list[Box]]]:
    """A few regions mostly suffice. More are looked at before a row is dropped, since drops would favour some sizes."""
    regions = _random_regions(draw)
    boxes = list(islice(regions, _FEW_BOXES))
    for given in boxes[:_GIVENS_AMONG_FEW]:
        yield given, boxes
    boxes += islice(regions, _MORE_BOXES)
    for given in boxes:
        yield given, boxes


def _proposals(draw: Draw[Regions], *, answer_overlaps: bool, is_wrong: _IsWrong) -> Iterator[Proposal]:
    """Each of some regions as the given one, with a few of the others as its answer."""
    for given, boxes in _givens_and_others(draw):
        measured = [(box, intersection(box, given)) for box in boxes]
        copy_overlap = SAME_BOX_IOU * area(given)  # A copy shares at least this, which is quicker to test.
        others = [(box, overlap) for box, overlap in measured if overlap < copy_overlap or not _is_copy(box, given)]
        answers = [(box, overlap) for box, overlap in others if bool(overlap) == answer_overlaps]
        for answer, answer_overlap in islice(draw.shuffled(answers), _ANSWERS_TRIED):
            wrong = [box for box, overlap in others if is_wrong(overlap, answer_overlap)]
            yield Proposal({"region": given}, answer, wrong)


def _select_region(draw: Draw[Regions], *, answer_overlaps: bool, is_wrong: _IsWrong) -> Record:
    """Large boxes overlap more, so options that were simply drawn would give the answer away by their sizes."""
    proposals = _proposals(draw, answer_overlaps=answer_overlaps, is_wrong=is_wrong)
    return options_of_any_size(proposals, wrong_count=_WRONG_BOXES, boxes_in_photo=len(draw.data), rng=draw.rng)


@task("select_overlap_most_region", visual_genome.regions, rows_in=_one_if_enough_regions)
def most_overlapping(draw: Draw[Regions]) -> Record:
    return _select_region(draw, answer_overlaps=True, is_wrong=lambda overlap, right: overlap < right - _TIE_PX)


@task("select_overlap_least_region", visual_genome.regions, rows_in=_one_if_enough_regions)
def least_overlapping(draw: Draw[Regions]) -> Record:
    return _select_region(draw, answer_overlaps=True, is_wrong=lambda overlap, right: overlap > right + _TIE_PX)


@task("select_overlaped_region", visual_genome.regions, rows_in=_one_if_enough_regions)
def overlapping_region(draw: Draw[Regions]) -> Record:
    return _select_region(draw, answer_overlaps=True, is_wrong=lambda overlap, _: overlap == 0)


@task("select_nonoverlaped_region", visual_genome.regions, rows_in=_one_if_enough_regions)
def disjoint_region(draw: Draw[Regions]) -> Record:
    return _select_region(draw, answer_overlaps=False, is_wrong=lambda overlap, _: overlap > 0)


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
