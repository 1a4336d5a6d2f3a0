"""What can be said and asked about a scene. Held-out tasks use the same nouns as training, in other sentences."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from mi_fast.demo.scenes import COLORS, SHAPES, Scene, Thing

_NUMBERS = ("zero", "one", "two", "three")
_ROWS = ("top", "middle", "bottom")
_COLUMNS = ("left", "center", "right")
_MENTIONS = ("{color} one", "{shape}", "{color} {shape}")  # The forms in which a sentence names a thing.
_OPPOSITES = {"left of": "right of", "right of": "left of", "above": "below", "below": "above"}


class Exchange(NamedTuple):
    question: str
    answer: str


class Claim(NamedTuple):
    text: str
    holds: bool


def _mention(thing: Thing, rng: Random) -> str:
    return rng.choice(_MENTIONS).format(color=thing.color, shape=thing.shape)


def _maybe_present(scene: Scene, rng: Random) -> Claim:
    """A mention, and whether the scene has such a thing. A fair coin decides, so that the words do not tell which."""
    form = rng.choice(_MENTIONS)
    holds = rng.random() < 0.5
    present = {form.format(color=thing.color, shape=thing.shape) for thing in scene.things}
    possible = [form.format(color=color, shape=shape) for color in COLORS for shape in SHAPES]
    fitting = [mention for mention in possible if (mention in present) == holds]
    return Claim(text=rng.choice(fitting), holds=holds)


def caption(things: Sequence[Thing]) -> str:
    return ", ".join(f"{thing.name} {_ROWS[thing.row]} {_COLUMNS[thing.column]}" for thing in things)


def referring_phrase(thing: Thing, rng: Random) -> str:
    return f"the {_mention(thing, rng)}"


def color_question(thing: Thing) -> Exchange:
    return Exchange(f"What color is the {thing.shape}?", thing.color)


def shape_question(thing: Thing) -> Exchange:
    return Exchange(f"What shape is the {thing.color} one?", thing.shape)


def counting_question(scene: Scene) -> Exchange:
    return Exchange("How many things are there?", _NUMBERS[len(scene.things)])


def presence_question(scene: Scene, rng: Random) -> Exchange:
    mention, holds = _maybe_present(scene, rng)
    return Exchange(f"Is there a {mention}?", "yes" if holds else "no")


def relation(subject: Thing, other: Thing) -> str:
    """Along the axis on which they are further apart."""
    down = subject.row - other.row
    across = subject.column - other.column
    if abs(across) > abs(down):
        return "right of" if across > 0 else "left of"
    return "below" if down > 0 else "above"


def pointing_question(thing: Thing, rng: Random) -> str:
    return f"Which thing is a {_mention(thing, rng)}?"


def chat_question(thing: Thing, rng: Random) -> Exchange:
    of_color = Exchange(f"This {thing.shape} has what color?", thing.color)
    of_shape = Exchange(f"This {thing.color} thing has what shape?", thing.shape)
    return rng.choice((of_color, of_shape))


def existence_claim(scene: Scene, rng: Random) -> Claim:
    mention, holds = _maybe_present(scene, rng)
    return Claim(f"One thing is a {mention}.", holds)


def spatial_claim(scene: Scene, rng: Random) -> Claim:
    subject, other = rng.sample(scene.things, 2)
    holds = rng.random() < 0.5
    true_relation = relation(subject, other)
    stated = true_relation if holds else _OPPOSITES[true_relation]
    return Claim(f"The {subject.name} is {stated} the {other.name}.", holds)
