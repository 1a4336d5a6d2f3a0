"""What must hold for any row, checked without the code that built it."""

import re

from PIL import Image

from mi_fast.benchmark.registry import TASKS
from mi_fast.schema.templates import Template


def boxes_in(value):
    if isinstance(value, dict):
        return boxes_in(list(value.values()))
    if not isinstance(value, list) or not value:
        return []
    return (
        [value]
        if isinstance(value[0], int | float) and len(value) == 4
        else [b for each in value for b in boxes_in(each)]
    )


def check_fields(row):
    slots = set(Template.parse(TASKS[row["task"]].instructions[0]).slots)
    assert set(row) - {"task", "id", "image", "target", "references", "orientation", "scoring"} == slots, row
    assert isinstance(row["target"], str) == (TASKS[row["task"]].output == "text"), row
    if "options" in row:
        keys = [re.sub(r"\W", "", each.lower()) if isinstance(each, str) else tuple(each) for each in row["options"]]
        assert len(set(keys)) == len(keys) > 1, row
        assert row["options"].count(row["target"]) == 1, row


def check_row(row, folder):
    check_fields(row)
    with Image.open(folder / row["image"]) as image:
        for x0, y0, x1, y1 in boxes_in(row):
            assert 0 <= x0 < x1 <= image.width and 0 <= y0 < y1 <= image.height, row
            assert row["orientation"] == "stored"
