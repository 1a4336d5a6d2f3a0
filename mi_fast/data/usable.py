"""Finds, before a run's first step, the rows that would otherwise stop it near its end."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.model_rules import RowEncoder
from mi_fast.data.pictures import ImageError, open_picture, verify_picture
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UnusableRow, UserError, counted, located
from mi_fast.schema.geometry import Size, check_inside
from mi_fast.schema.images import ImageSource
from mi_fast.schema.rows import Row

MAX_SKIPPED_SHARE = 0.01
NO_PICTURE = (1, 1)  # The size that a row without a picture is encoded for.
_MAX_SHARE_LEFT_OUT = 0.1  # Of validation rows. They are few, so their share of bad ones varies more.


def encode_fully(row: Row, encoder: RowEncoder, size: Size) -> tuple[int, int]:
    """Raises what training on the row would. Returns the longest prompt's length and the target's."""
    with located(row.place):
        longest = max(len(encoder.prompt(template, row.fields, row.options, size)) for template in row.templates)
        for value in (*row.options, *row.references):
            if value.kind != "text":
                encoder.answer(value, size)
        target_length = len(encoder.target(row.target, size)) if row.target else 0
    return longest, target_length


def check_ahead(rows: Iterable[Row], encoder: RowEncoder) -> None:
    """Takes a sample of the training rows. Refuses a fault that training cannot skip, or too many that it can."""
    checked = 0
    unusable = []
    for row in rows:
        checked += 1
        try:
            size = open_picture(row.image).size if row.image else NO_PICTURE
            encode_fully(row, encoder, size)
        except ImageError:
            continue  # Training counts these itself, with those that fail only when they are decoded.
        except UnusableRow as error:
            unusable.append(str(error))
    if len(unusable) > MAX_SKIPPED_SHARE * checked:
        raise UserError(f"{unusable[0]} ({len(unusable):,} of {checked:,} rows are so; `mi-fast check` lists them)")


def _verified_size(source: ImageSource) -> Size:
    picture = open_picture(source)
    verify_picture(picture)
    return picture.size


def _check_boxes_are_inside(row: Row, size: Size) -> None:
    for value in (*row.fields.values(), *row.options, *row.references):
        for box in value.boxes:
            check_inside(box, size)


def without_unusable(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """For validation, which leaves out the rows that training would skip."""
    size_of = cache(_verified_size)
    kept = []
    reasons = []
    for index in rows.tolist():
        row = dataset[index]
        try:
            with located(row.place):
                size = size_of(row.image) if row.image else NO_PICTURE
                _check_boxes_are_inside(row, size)
            kept.append(index)
        except UnusableRow as error:
            reasons.append(str(error))
    if not kept or len(reasons) > max(1, _MAX_SHARE_LEFT_OUT * len(rows)):
        raise UserError(f"{reasons[0]} ({len(reasons):,} of {len(rows):,} validation rows cannot be used)")
    if reasons:
        say(f"Validation leaves out {counted(len(reasons), 'row')} of {len(rows):,}, such as {reasons[0]}")
    return np.array(kept, rows.dtype)
