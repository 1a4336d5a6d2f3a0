"""Options among which the size of a box does not tell whether it is the right one."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from random import Random
from typing import NamedTuple

from mi_fast.benchmark.fields import NO_WRONG_OPTION, box_options, lies_on
from mi_fast.schema.geometry import Box, area
from mi_fast.schema.rows import Dropped, Record

# A photo with fewer offers the boxes that it has. Visual Genome's have about fifty.
_BOXES_TO_CHOOSE_SIZES_FROM = 8


class Proposal(NamedTuple):
    """A row that could be asked: its slots' fields, the right box, and wrong ones in random order."""

    fields: Record
    answer: Box
    wrong: Iterable[Box]


def _wrong_boxes_around(proposal: Proposal, *, smaller: int, larger: int) -> list[Box] | None:
    """So many that are smaller and larger than the answer, each in a place of its own. None if there are too few."""
    answer_area = area(proposal.answer)
    chosen = [proposal.answer]
    for box in proposal.wrong:
        is_smaller = area(box) < answer_area
        still_wanted = smaller if is_smaller else larger
        if not still_wanted or lies_on(box, chosen):
            continue
        chosen.append(box)
        if is_smaller:
            smaller -= 1
        else:
            larger -= 1
        if not smaller and not larger:
            return chosen[1:]
    return None


def _first_with_a_choice(proposals: Iterable[Proposal], wrong_count: int) -> Record:
    """The first question that has a wrong option, with the answer that gives it the most."""
    for fields, alike in groupby(proposals, key=lambda proposal: proposal.fields):
        choices = []
        for _, answer, wrong in alike:
            with suppress(Dropped):
                choices.append(box_options(answer, wrong, most=wrong_count))
        if choices:
            return fields | max(choices, key=lambda choice: len(choice["options"]))
    raise Dropped(NO_WRONG_OPTION)


def options_of_any_size(proposals: Iterable[Proposal], *, wrong_count: int, boxes_in_photo: int, rng: Random) -> Record:
    """Draws the answer's rank by size first, and takes the first proposal that can give it that rank."""
    if boxes_in_photo < _BOXES_TO_CHOOSE_SIZES_FROM:
        return _first_with_a_choice(proposals, wrong_count)
    smaller = rng.randint(0, wrong_count)
    for proposal in proposals:
        wrong = _wrong_boxes_around(proposal, smaller=smaller, larger=wrong_count - smaller)
        if wrong:
            return proposal.fields | {"options": [proposal.answer, *wrong], "target": proposal.answer}
    raise Dropped("the sizes of the boxes would give the answer away")
