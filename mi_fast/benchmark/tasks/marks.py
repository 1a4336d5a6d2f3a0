"""Right and wrong answers among the labelled boxes of one photo."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from mi_fast.benchmark.draw import Draw
from mi_fast.benchmark.entries import Mark, Packed
from mi_fast.benchmark.fields import SAME_BOX_IOU, lies_on, text_key
from mi_fast.benchmark.readers import coco, coco_text, refcoco, visual_genome
from mi_fast.schema.geometry import Box, area, intersection, iou
from mi_fast.schema.rows import Dropped

Regions = Packed[visual_genome.Region]
Objects = list[coco.CocoObject]
Writings = list[coco_text.Writing]
Meets = Callable[[Box, Iterable[Box]], bool]  # Whether a box is in the place of one of the others.

_LEAST_PIXELS_PER_CHARACTER = 500
_NESTED_SHARE = 0.5  # Of the smaller box.


class PlacedObject(NamedTuple):
    category: str
    box: Box  # Clipped to the photo.


def _by_label(marks: Sequence[Mark]) -> dict[str, list[Mark]]:
    """The marks under the `text_key` of their label."""
    by_label: dict[str, list[Mark]] = {}
    for mark in marks:
        by_label.setdefault(text_key(mark.text), []).append(mark)
    return by_label


def nests_with(box: Box, others: Iterable[Box]) -> bool:
    """Whether it is mostly inside one of the others, or one of them inside it. A caption of either may fit both."""
    for other in others:
        shared = intersection(box, other)
        if shared and shared >= _NESTED_SHARE * min(area(box), area(other)):
            return True
    return False


def mark_iou(first: Mark, second: Mark) -> float:
    """Of the boxes as annotated."""
    first_corners = (first.x, first.y, first.x + first.width, first.y + first.height)
    second_corners = (second.x, second.y, second.x + second.width, second.y + second.height)
    return iou(first_corners, second_corners)


def is_same_box(first: Mark, second: Mark) -> bool:
    """Whether a prompt that shows one could as well mean the other."""
    has_similar_width = SAME_BOX_IOU * first.width <= second.width <= first.width / SAME_BOX_IOU  # A quick first test.
    return has_similar_width and mark_iou(first, second) >= SAME_BOX_IOU


def clipped_boxes(draw: Draw[Any], marks: Sequence[Mark]) -> list[Box]:
    """The boxes of those marks that are at least partly inside the photo."""
    boxes = [draw.clipped(mark) for mark in marks]
    return [box for box in boxes if box is not None]


def shuffled_boxes(draw: Draw[Any], marks: Sequence[Mark]) -> Iterator[Box]:
    """As `clipped_boxes`, in random order."""
    for mark in draw.shuffled(marks):
        box = draw.clipped(mark)
        if box is not None:
            yield box


def wrong_labels(draw: Draw[Any], marks: Sequence[Mark], box: Box, *, meets: Meets = lies_on) -> Iterator[str]:
    """In random order, the photo's labels that no annotation gives to the place of `box`."""
    by_label = _by_label(marks)
    for mark in draw.shuffled(marks):
        places = clipped_boxes(draw, by_label[text_key(mark.text)])
        if not meets(box, places):
            yield mark.text


def boxes_labelled(draw: Draw[Any], marks: Sequence[Mark], label: str) -> list[Box]:
    key = text_key(label)
    return clipped_boxes(draw, [mark for mark in marks if text_key(mark.text) == key])


def wrong_boxes(draw: Draw[Any], marks: Sequence[Mark], label: str, *, among: Sequence[Mark]) -> Iterator[Box]:
    """In random order, the boxes of `among` that lie on none of the `marks` with this label."""
    right = boxes_labelled(draw, marks, label)
    return (box for box in shuffled_boxes(draw, among) if not lies_on(box, right))


def single_objects(objects: Objects) -> Objects:
    return [mark for mark in objects if not mark.crowd]


def placed_objects(draw: Draw[Objects], objects: Objects) -> list[PlacedObject]:
    """Those of `objects` that are at least partly inside the photo."""
    placed = []
    for mark in objects:
        box = draw.clipped(mark)
        if box is not None:
            placed.append(PlacedObject(mark.text, box))
    return placed


def random_object(draw: Draw[Objects]) -> PlacedObject:
    """Never a crowd."""
    for mark in draw.shuffled(single_objects(draw.data)):
        box = draw.clipped(mark)
        if box is not None:
            return PlacedObject(mark.text, box)
    raise Dropped("the photo has too few usable boxes")


def one_if_objects(least: int) -> Callable[[Objects], int]:
    """A `rows_in` that gives one row to a photo with at least so many single objects."""

    def rows_in(objects: Objects) -> int:
        return 1 if len(single_objects(objects)) >= least else 0

    return rows_in


def readable(writings: Writings) -> Writings:
    """The transcribed words that are large enough to be read at the model's resolution."""
    return [
        word
        for word in writings
        if word.text.strip() and word.width * word.height >= _LEAST_PIXELS_PER_CHARACTER * len(word.text)
    ]


def one_per_readable_word(writings: Writings) -> int:
    """A lone word gives no row, since there is no second one to tell it from."""
    count = len(readable(writings))
    return count if count >= 2 else 0


def one_per_sentence(referent: refcoco.Referent) -> int:
    return len(referent.sentences)
