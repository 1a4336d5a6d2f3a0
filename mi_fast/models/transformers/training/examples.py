"""One use of a row, as tokens, and the input of one pass."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

NO_LABEL = -100


class Photo(NamedTuple):
    """What the model takes of one picture."""

    key: bytes  # Follows from the picture's content.
    inputs: Mapping[str, Tensor]  # From the processor; without the pixels if there are `features`.
    features: Any = None  # From the frozen vision tower.


class Example(NamedTuple):
    ids: Tensor  # [tokens]: the prompt, then the answer without its last token, which is only predicted.
    labels: Tensor  # [answer tokens]: what the last so many of `ids` predict.
    marks: Mapping[str, Tensor]  # Each [tokens, ...]. Some models are told which tokens are the picture's.
    photo: Photo | None
    head: int  # How many tokens it has in common with all rows on its photo. They include the picture's, unless 0.


class Layout(NamedTuple):
    """Who attends to whom, where several rows lie in one line. Each is [lines, tokens]."""

    group: Tensor  # Rows that share a head are one group.
    row: Tensor  # The number of a token's row in its group, from 1. It is 0 in the head.
    is_two_way: Tensor  # The tokens of a picture that also see its later ones.


class Batch(NamedTuple):
    inputs: Mapping[str, Tensor]  # The model's keyword arguments.
    photos: tuple[Photo, ...]  # In the order of their tokens. Empty if `inputs` has the pixels.
    predicts: Tensor  # bool [lines, tokens]
    labels: Tensor  # One for each token that `predicts`, in their order.
    layout: Layout | None = None  # None for a single row.
    spare_photo: Photo | None = None  # It passes the vision tower, and adds nothing to the loss.
