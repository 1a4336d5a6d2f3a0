"""Right and wrong answers among the labelled boxes of one photo."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mi_fast.benchmark.derivation import Draw
from mi_fast.benchmark.readers import (
    coco,
    coco_text,
    refcoco,
    visual_genome,
)
from mi_fast.benchmark.records import Mark, Packed
from mi_fast.benchmark.rows import SAME_PLACE_IOU, text_key
from mi_fast.schema.geometry import Box, iou
from mi_fast.schema.rows import Dropped

Regions = Packed[visual_genome.Region]
Objects = list[coco.CocoObject]
Writings = list[coco_text.Writing]

_PIXELS_PER_CHARACTER = 500


def _boxes_labelled(draw: Draw[Any], marks: Sequence[Mark], keys: list[str], key: str) -> list[Box]:
    return [box for mark, own in zip(marks, keys) if own == key and (box := draw.clipped(mark))]


def _lies_on(box: Box, others: list[Box]) -> bool:
    return any(iou(box, other) >= SAME_PLACE_IOU for other in others)


def wrong_labels(draw: Draw[Any], marks: Sequence[Mark], box: Box) -> Iterator[str]:
    """In random order, the photo's labels that no annotation gives to the place of `box`."""
    keys = [text_key(mark.text) for mark in marks]
    for position in draw.shuffled(range(len(marks))):
        if not _lies_on(box, _boxes_labelled(draw, marks, keys, keys[position])):
            yield marks[position].text


def wrong_boxes(draw: Draw[Any], marks: Sequence[Mark], label: str, among: Sequence[Mark]) -> Iterator[Box]:
    """In random order, the boxes of `among` that lie on none of the `marks` with this label."""
    right = _boxes_labelled(draw, marks, [text_key(mark.text) for mark in marks], text_key(label))
    return (box for box in shuffled_boxes(draw, among) if not _lies_on(box, right))


def shuffled_boxes(draw: Draw[Any], marks: Sequence[Mark]) -> Iterator[Box]:
    return filter(None, map(draw.clipped, draw.shuffled(marks)))


def single_objects(objects: Objects) -> Objects:
    return [each for each in objects if not each.crowd]


def random_objects(draw: Draw[Objects], count: int) -> list[tuple[str, Box]]:
    """The category and box of `count` single objects, each in a place of its own."""
    chosen: list[tuple[str, Box]] = []
    for each in draw.shuffled(single_objects(draw.data)):
        if (box := draw.clipped(each)) and not _lies_on(box, [other for _, other in chosen]):
            chosen.append((each.text, box))
        if len(chosen) == count:
            return chosen
    raise Dropped("the photo has too few usable boxes")


def one_if_objects(least: int) -> Callable[[Objects], int]:
    return lambda objects: len(single_objects(objects)) >= least


def readable(writings: Writings) -> Writings:
    """The transcribed words that are large enough to be read at the model's resolution."""
    return [
        each
        for each in writings
        if each.text.strip() and each.width * each.height >= _PIXELS_PER_CHARACTER * len(each.text)
    ]


def readable_pairs(writings: Writings) -> int:
    """A row for each readable word, where there is a second to tell it from."""
    count = len(readable(writings))
    return count if count >= 2 else 0


def sentence_count(referent: refcoco.Referent) -> int:
    return len(referent.sentences)
