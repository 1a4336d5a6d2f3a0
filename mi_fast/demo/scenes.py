"""Seeded scenes of coloured shapes, each in a cell of a square grid."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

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
CELL_CENTRES_PX = (16, 32, 48)
THING_PX = 12

_CELLS_ACROSS = len(CELL_CENTRES_PX)
_DIMMEST_PERCENT = 85


class Thing(NamedTuple):
    color: str
    shape: str
    row: int
    column: int
    brightness: int  # In percent.

    @property
    def box(self) -> Box:
        x = CELL_CENTRES_PX[self.column]
        y = CELL_CENTRES_PX[self.row]
        half = THING_PX // 2
        return Box(x - half, y - half, x + half, y + half)

    @property
    def name(self) -> str:
        return f"{self.color} {self.shape}"


class Scene(NamedTuple):
    """The things are in reading order. No two share a colour, a shape or a cell."""

    id: int
    things: tuple[Thing, ...]


def _random_things(rng: Random) -> tuple[Thing, ...]:
    count = rng.choice(THINGS_PER_SCENE)
    cells = sorted(rng.sample(range(_CELLS_ACROSS**2), count))
    colors = rng.sample(list(COLORS), count)
    shapes = rng.sample(SHAPES, count)
    things = []
    for cell, color, shape in zip(cells, colors, shapes):
        row, column = divmod(cell, _CELLS_ACROSS)
        brightness = rng.randint(_DIMMEST_PERCENT, 100)
        things.append(Thing(color=color, shape=shape, row=row, column=column, brightness=brightness))
    return tuple(things)


def distinct_scenes() -> Iterator[Scene]:
    """No scene comes twice, so that no picture that is scored has been trained on under another name."""
    rng = Random(0)
    seen = set()
    while True:
        things = _random_things(rng)
        if things not in seen:
            seen.add(things)
            yield Scene(id=len(seen), things=things)
