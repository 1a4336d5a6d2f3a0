"""Draws a scene."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from mi_fast.demo.scenes import CELL_CENTRES_PX, COLORS, SIDE_PX, THING_PX, Scene, Thing

_STROKE_PX = 2
_TINT_PER_CELL = 75


@cache
def _backdrop() -> Image.Image:
    """Red grows with a cell's column and blue with its row.

    The tint tells a patch where it is. OFA's position embeddings do not: they only bias attention.
    """
    pixel_centres = np.arange(SIDE_PX) + 0.5
    distances = np.abs(pixel_centres[:, None] - CELL_CENTRES_PX)  # [pixels, cells], along either axis.
    tint = distances.argmin(axis=1) * _TINT_PER_CELL
    red, blue = np.meshgrid(tint, tint)
    green = np.zeros_like(red)
    return Image.fromarray(np.stack([red, green, blue], axis=-1).astype(np.uint8))


def _draw_thing(pen: ImageDraw.ImageDraw, thing: Thing) -> None:
    color = tuple(level * thing.brightness // 100 for level in COLORS[thing.color])
    left, top, right, bottom = thing.box
    right, bottom = right - 1, bottom - 1  # Pillow includes the far edges.
    inset = (THING_PX - _STROKE_PX) // 2  # From an edge to a stroke through the middle.
    match thing.shape:
        case "square":
            pen.rectangle((left, top, right, bottom), fill=color)
        case "triangle":
            pen.polygon([(left, bottom), (left + inset, top), (right - inset, top), (right, bottom)], fill=color)
        case "ring":
            pen.ellipse((left, top, right, bottom), outline=color, width=_STROKE_PX)
        case "cross":
            pen.rectangle((left, top + inset, right, bottom - inset), fill=color)
            pen.rectangle((left + inset, top, right - inset, bottom), fill=color)


def draw_scene(scene: Scene) -> Image.Image:
    picture = _backdrop().copy()
    pen = ImageDraw.Draw(picture)
    for thing in scene.things:
        _draw_thing(pen, thing)
    return picture
