"""What can be said and asked about a scene. Held-out tasks use the same nouns as training, in other sentences."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from mi_fast.demo.scenes import COLORS, SHAPES, Scene, Thing

_NUMBERS = ("zero", "one", "two", "three", "four")
_OPPOSITES = {"left of": "right of", "right of": "left of", "above": "below", "below": "above"}


class Exchange(NamedTuple):
    question: str
    answer: str


class Claim(NamedTuple):
    text: str
    holds: bool


def _mention(color: str, shape: str, noun: str, rng: Random) -> str:
    """By colour, by shape or by both. `noun` stands in for a shape that is left out."""
    return rng.choice((f"{color} {noun}", shape, f"{color} {shape}"))


def _maybe_present(scene: Scene, noun: str, rng: Random) -> Claim:
    """A mention of something, which a fair coin makes present or absent."""
    holds = rng.random() < 0.5
    present = {word for thing in scene.things for word in (f"{thing.color} {noun}", thing.shape, thing.name)}
    while True:
        mention = _mention(rng.choice(list(COLORS)), rng.choice(SHAPES), noun, rng)
        if (mention in present) == holds:
            return Claim(mention, holds)


def caption(things: Sequence[Thing]) -> str:
    return ", ".join(thing.name for thing in things)


def referring_phrase(thing: Thing, rng: Random) -> str:
    return f"the {_mention(thing.color, thing.shape, 'one', rng)}"


def color_question(thing: Thing) -> Exchange:
    return Exchange(f"What color is the {thing.shape}?", thing.color)


def shape_question(thing: Thing) -> Exchange:
    return Exchange(f"What shape is the {thing.color} one?", thing.shape)


def counting_question(scene: Scene) -> Exchange:
    return Exchange("How many things are there?", _NUMBERS[len(scene.things)])


def presence_question(scene: Scene, rng: Random) -> Exchange:
    mention, holds = _maybe_present(scene, "one", rng)
    return Exchange(f"Is there a {mention}?", "yes" if holds else "no")


def relation(subject: Thing, other: Thing) -> str:
    """Along the axis on which they are further apart."""
    down, across = subject.row - other.row, subject.column - other.column
    if abs(across) > abs(down):
        return "right of" if across > 0 else "left of"
    return "below" if down > 0 else "above"


def pointing_question(thing: Thing, rng: Random) -> str:
    return f"Which item is a {_mention(thing.color, thing.shape, 'object', rng)}?"


def chat_question(thing: Thing, rng: Random) -> Exchange:
    of_color = Exchange(f"And the {thing.shape} has what color?", thing.color)
    return rng.choice((of_color, Exchange(f"And the {thing.color} thing has what shape?", thing.shape)))


def existence_claim(scene: Scene, rng: Random) -> Claim:
    mention, holds = _maybe_present(scene, "object", rng)
    return Claim(f"At least one item is a {mention}.", holds)


def spatial_claim(scene: Scene, rng: Random) -> Claim:
    subject, other = rng.sample(scene.things, 2)
    holds, true_relation = rng.random() < 0.5, relation(subject, other)
    return Claim(
        f"The {subject.name} is {true_relation if holds else _OPPOSITES[true_relation]} the {other.name}.", holds
    )
