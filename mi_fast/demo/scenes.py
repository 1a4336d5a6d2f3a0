"""Seeded scenes of coloured shapes, and their pictures."""

from collections.abc import Iterator
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from mi_fast.schema.geometry import Box

SIDE_PX = 64
COLORS = {
    "red": (255, 50, 20),
    "green": (20, 220, 40),
    "blue": (40, 110, 255),
    "yellow": (255, 235, 20),
    "cyan": (20, 245, 245),
    "white": (255, 255, 255),
}
SHAPES = ("square", "triangle", "ring", "cross")
THINGS_PER_SCENE = (1, 2, 3)  # A lone thing can be learnt before the model knows how to pick one out.

# The ResNet centres a patch on every 16th pixel, so a thing in one of these cells falls to one patch.
_CELL_CENTRES_PX = (16, 32, 48)
_THING_PX = 12
_STROKE_PX = 2
_DIMMEST = 85
_TINT_PER_CELL = 75


class Thing(NamedTuple):
    color: str
    shape: str
    row: int
    column: int
    brightness: int  # In percent.

    @property
    def box(self) -> Box:
        x, y, half = _CELL_CENTRES_PX[self.column], _CELL_CENTRES_PX[self.row], _THING_PX // 2
        return Box(x - half, y - half, x + half, y + half)

    @property
    def name(self) -> str:
        return f"{self.color} {self.shape}"


class Scene(NamedTuple):
    """The things are in reading order. No two share a colour, a shape or a cell."""

    id: int
    things: tuple[Thing, ...]


def _random_things(rng: Random) -> tuple[Thing, ...]:
    count, across = rng.choice(THINGS_PER_SCENE), len(_CELL_CENTRES_PX)
    cells = [divmod(cell, across) for cell in sorted(rng.sample(range(across**2), count))]
    looks = zip(rng.sample(list(COLORS), count), rng.sample(SHAPES, count))
    return tuple(Thing(*look, *cell, rng.randint(_DIMMEST, 100)) for look, cell in zip(looks, cells))


def distinct_scenes() -> Iterator[Scene]:
    """No scene comes twice, so that no picture that is scored has been trained on under another name."""
    rng, seen = Random(0), set()
    while True:
        if (things := _random_things(rng)) not in seen:
            seen.add(things)
            yield Scene(len(seen), things)


@cache
def _backdrop() -> Image.Image:
    """A cell's tint tells its patch where it is. OFA's position embeddings do not: they only bias attention."""
    nearest_cell = np.abs(np.arange(SIDE_PX)[:, None] + 0.5 - _CELL_CENTRES_PX).argmin(1)
    red, blue = np.meshgrid(nearest_cell * _TINT_PER_CELL, nearest_cell * _TINT_PER_CELL)
    return Image.fromarray(np.stack([red, np.zeros_like(red), blue], -1).astype(np.uint8))


def _draw_thing(pen: ImageDraw.ImageDraw, thing: Thing) -> None:
    color = tuple(level * thing.brightness // 100 for level in COLORS[thing.color])
    left, top, right, bottom = thing.box
    right, bottom = right - 1, bottom - 1  # Pillow includes the far edges.
    inset = (_THING_PX - _STROKE_PX) // 2
    match thing.shape:
        case "square":
            pen.rectangle((left, top, right, bottom), color)
        case "triangle":
            pen.polygon([(left, bottom), (left + inset, top), (right - inset, top), (right, bottom)], color)
        case "ring":
            pen.ellipse((left, top, right, bottom), outline=color, width=_STROKE_PX)
        case "cross":
            pen.rectangle((left, top + inset, right, bottom - inset), color)
            pen.rectangle((left + inset, top, right - inset, bottom), color)


def draw_scene(scene: Scene) -> Image.Image:
    picture = _backdrop().copy()
    pen = ImageDraw.Draw(picture)
    for thing in scene.things:
        _draw_thing(pen, thing)
    return picture
