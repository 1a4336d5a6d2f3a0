"""Boxes drawn on a row's picture, in the colours that the report uses."""

from collections.abc import Iterable

from PIL import Image, ImageDraw

from mi_fast.data.pictures import decode_picture, open_picture
from mi_fast.schema.geometry import Box
from mi_fast.schema.rows import Row
from mi_fast.schema.values import Value

BOX_COLOURS = {"prompt": "#2f7de1", "reference": "#12a150", "answer": "#e0218a"}
_SIDES_PER_LINE = 200  # A line is this much thinner than the picture is long.
_THINNEST_PX = 2


def _boxes_of(values: Iterable[Value]) -> list[Box]:
    return [box for value in values for box in value.boxes]


def draw_boxes(row: Row, answer: Value) -> Image.Image | None:
    """None if neither the row nor the answer has a box."""
    by_role = {
        "prompt": _boxes_of([*row.fields.values(), *row.options]),
        "reference": _boxes_of(row.references),
        "answer": answer.boxes,
    }
    if row.image is None or not any(by_role.values()):
        return None
    image = decode_picture(open_picture(row.image))
    pen = ImageDraw.Draw(image)
    line_px = max(max(image.size) // _SIDES_PER_LINE, _THINNEST_PX)
    for role, boxes in by_role.items():
        width = 2 * line_px if role == "reference" else line_px  # So that a right answer does not hide it.
        for box in boxes:
            # A model may write the corners in any order.
            left, right = sorted((box.x0, box.x1))
            top, bottom = sorted((box.y0, box.y1))
            pen.rectangle((left, top, right, bottom), outline=BOX_COLOURS[role], width=width)
    image.info.clear()
    return image
