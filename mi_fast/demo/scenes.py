"""Seeded scenes of coloured shapes, and their pictures."""

from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from mi_fast.tokens.geometry import Box

SIDE_PX = 64
COLORS = {
    "red": (255, 30, 30),
    "green": (20, 220, 40),
    "blue": (40, 110, 255),
    "yellow": (255, 235, 20),
    "pink": (255, 70, 240),
    "white": (255, 255, 255),
}
SHAPES = ("square", "triangle", "ring", "cross")
THINGS_PER_SCENE = (2, 3, 4)

# The ResNet centres a patch on every 16th pixel, so a thing in one of these cells falls to one patch.
_CELL_CENTRES_PX = (16, 32, 48)
_CELL_PX, _SMALLEST_PX = 14, 12
_STROKE_PX = 3
_BACKDROP_LEVEL = 110


class Thing(NamedTuple):
    color: str
    shape: str
    row: int
    column: int
    box: Box

    @property
    def name(self) -> str:
        return f"{self.color} {self.shape}"


class Scene(NamedTuple):
    """The things are in reading order. No two share a colour, a shape or a cell."""

    id: int
    things: tuple[Thing, ...]


def _box_in_cell(row: int, column: int, rng: Random) -> Box:
    side = rng.randint(_SMALLEST_PX, _CELL_PX)
    x, y = (_CELL_CENTRES_PX[index] - _CELL_PX // 2 + rng.randint(0, _CELL_PX - side) for index in (column, row))
    return Box(x, y, x + side, y + side)


def make_scene(scene_id: int) -> Scene:
    rng = Random(f"scene/{scene_id}")
    count, across = rng.choice(THINGS_PER_SCENE), len(_CELL_CENTRES_PX)
    cells = [divmod(cell, across) for cell in sorted(rng.sample(range(across**2), count))]
    looks = zip(rng.sample(list(COLORS), count), rng.sample(SHAPES, count))
    return Scene(scene_id, tuple(Thing(*look, *cell, _box_in_cell(*cell, rng)) for look, cell in zip(looks, cells)))


@cache
def _backdrop() -> Image.Image:
    """Its tint tells a patch where it is, which OFA's position embeddings do not: they only bias attention."""
    y, x = np.mgrid[:SIDE_PX, :SIDE_PX] * _BACKDROP_LEVEL // SIDE_PX
    return Image.fromarray(np.stack([x, np.full_like(x, _BACKDROP_LEVEL // 3), y], -1).astype(np.uint8))


def _draw_thing(pen: ImageDraw.ImageDraw, thing: Thing) -> None:
    color, (left, top, right, bottom) = COLORS[thing.color], thing.box
    right, bottom = right - 1, bottom - 1  # Pillow includes the far edges.
    x, y, half = (left + right) // 2, (top + bottom) // 2, _STROKE_PX // 2
    match thing.shape:
        case "square":
            pen.rectangle((left, top, right, bottom), color)
        case "triangle":
            pen.polygon([(left, bottom), (x, top), (right, bottom)], color)
        case "ring":
            pen.ellipse((left, top, right, bottom), outline=color, width=_STROKE_PX - 1)
        case "cross":
            pen.rectangle((left, y - half, right, y + half), color)
            pen.rectangle((x - half, top, x + half, bottom), color)


def draw_scene(scene: Scene) -> Image.Image:
    picture = _backdrop().copy()
    pen = ImageDraw.Draw(picture)
    for thing in scene.things:
        _draw_thing(pen, thing)
    return picture
