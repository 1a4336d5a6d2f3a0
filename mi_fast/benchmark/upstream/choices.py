"""Upstream's options without their repeats, in the order in which they were stored."""

from collections.abc import Callable
from typing import Any

from mi_fast.benchmark.fields import SAME_BOX_IOU, box_options, text_key, text_options
from mi_fast.schema.geometry import Box
from mi_fast.schema.rows import Dropped, Record


def text_choice(target: str, options: list[str]) -> Record:
    return _in_stored_order(text_options(target, options), options, key=text_key)


def box_choice(target: Box, *, wrong: list[Box], options: list[Box]) -> Record:
    """`wrong` has those of the stored `options` that may stay beside the target."""
    return _in_stored_order(box_options(target, wrong, same_iou=SAME_BOX_IOU), options, key=tuple)


def _in_stored_order(choice: Record, stored: list[Any], key: Callable[[Any], object]) -> Record:
    """Sorts the options of `choice`, where the target comes first, as they are in `stored`."""
    stored_keys = [key(option) for option in stored]
    if key(choice["target"]) not in stored_keys:
        raise Dropped("the target is not among the options")
    choice["options"].sort(key=lambda option: stored_keys.index(key(option)))
    return choice
