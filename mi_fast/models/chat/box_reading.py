"""Finds the boxes in what a chat model wrote."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mi_fast.models.chat.box_conventions import BoxConvention
from mi_fast.schema.geometry import Box, Size

# Every repeat is bounded, so that a search takes linear time on whatever a model writes.
_NUMBER = r"(-?(?:\d{1,6}(?:\.\d{1,20})?|\.\d{1,20}))(?:px|%)?"
_SPACE = r"\s{0,40}"
_GAP = rf"(?:{_SPACE}[,;]{_SPACE}|\s{{1,40}})"
_FOUR = _GAP.join([_NUMBER] * 4)
_POINT = rf"[\[(]{_SPACE}{_NUMBER}{_GAP}{_NUMBER}{_SPACE}[\])]"
_BETWEEN_POINTS = r"[^\d\[\]()]{0,40}"  # Such as "," or " and the bottom-right corner at ".

# Forms whose numbers are in the convention that the prompt stated.
_PLAIN_FORMS = (
    re.compile(rf"[\[({{>]{_SPACE}{_FOUR}{_SPACE}[\])}}<]"),  # [1, 2, 3, 4] or <box>1 2 3 4</box>
    re.compile(_POINT + _BETWEEN_POINTS + _POINT),  # (1,2),(3,4)
    re.compile(rf"(?:^|:|\bis\b|\bat\b){_SPACE}{_FOUR}\.?[ \t]{{0,40}}$", re.MULTILINE),  # Box: 1, 2, 3, 4
)
# Location tokens have a convention of their own: PaliGemma's, and Florence-2's.
_TOKEN_FORMS = (
    (re.compile(r"<loc(\d{4})>" * 4), BoxConvention(span=1024, y_first=True)),
    (re.compile(r"<loc_(\d{1,3})>" * 4), BoxConvention(span=1000)),
)
_NAMED_NUMBER = rf"\b([a-z][a-z_0-2]{{0,7}})[\"'*]{{0,2}}{_SPACE}[:=][\"'*]{{0,2}}{_SPACE}{_NUMBER}"
_FOUR_NAMED = re.compile("(?=(" + r"[\s,;\"'*-]{1,40}".join([_NAMED_NUMBER] * 4) + "))", re.IGNORECASE)
_CORNER_NAMES = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_CORNER_AND_SIZE_NAMES = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))
_NO_BOX = re.compile(r"(?:```(?:json)?\s*)?(?:\[\s*\]|none)\.?(?:\s*```)?", re.IGNORECASE)


class FoundBox(NamedTuple):
    start: int
    end: int
    box_px: Box
    overflows: bool  # Whether it was far outside the picture before it was clipped.


def _found(span: tuple[int, int], numbers: Sequence[float], convention: BoxConvention, size: Size) -> FoundBox:
    # Many models write fractions whatever they are asked. Where whole numbers are due, nothing else can be meant.
    are_fractions = max(numbers) <= 1 and any(isinstance(number, float) for number in numbers)
    if are_fractions and not convention.decimals:
        convention = replace(convention, span=1)
    return FoundBox(*span, box_px=convention.read(numbers, size), overflows=convention.overflows(numbers, size))


def _number(written: str) -> float:
    return float(written) if "." in written else int(written)


def _corners(named: dict[str, float]) -> Box | None:
    for names in _CORNER_NAMES:
        if named.keys() == set(names):
            return Box(*(named[name] for name in names))
    for names in _CORNER_AND_SIZE_NAMES:
        if named.keys() == set(names):
            x, y, width, height = (named[name] for name in names)
            return Box(x, y, x + width, y + height)
    return None


def _named_boxes(text: str, convention: BoxConvention, size: Size) -> Iterator[FoundBox]:
    """Such as {"xmin": 1, "ymin": 2, ...}. The names give the order."""
    x_first = replace(convention, y_first=False)
    for found in _FOUR_NAMED.finditer(text):
        _, *names_and_numbers = found.groups()
        names = [name.lower().replace("_", "") for name in names_and_numbers[::2]]
        numbers = map(_number, names_and_numbers[1::2])
        if corners := _corners(dict(zip(names, numbers))):
            yield _found(found.span(1), corners, x_first, size)


def find_boxes(text: str, convention: BoxConvention, size: Size) -> list[FoundBox]:
    """In the order of the text. Where two readings overlap, the earlier one counts."""
    candidates = list(_named_boxes(text, convention, size))
    for form, own_convention in (*((form, convention) for form in _PLAIN_FORMS), *_TOKEN_FORMS):
        for found in form.finditer(text):
            numbers = [_number(written) for written in found.groups()]
            candidates.append(_found(found.span(), numbers, own_convention, size))

    boxes: list[FoundBox] = []
    for candidate in sorted(candidates):
        if not boxes or candidate.start >= boxes[-1].end:
            boxes.append(candidate)
    return boxes


def says_no_box(text: str) -> bool:
    return bool(_NO_BOX.fullmatch(text.strip()))
