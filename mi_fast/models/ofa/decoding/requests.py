"""What a predictor is asked, and what it answers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mi_fast.models.ofa.decoding.ranking import best_first
from mi_fast.models.ofa.decoding.search import Hypothesis
from mi_fast.schema.rows import Row
from mi_fast.schema.templates import Template
from mi_fast.schema.values import Value


class Wording(NamedTuple):
    template: Template
    shown_options: Sequence[Value]


class Request(NamedTuple):
    """A row, the ways to word it, and what to find out for each."""

    row: Row
    wordings: Sequence[Wording]
    max_tokens: int
    generate: bool
    rank: bool
    top: int | None = None  # Ranking finds only this many best options. None scores them all.


class Answer(NamedTuple):
    value: Value | None  # What was generated, unless that is an image.
    hypothesis: Hypothesis | None
    option_logprobs: np.ndarray | None  # In the order of the row's options; -inf outside the request's `top`.

    def best_options(self) -> list[int]:
        """The indices of the scored options, best first."""
        assert self.option_logprobs is not None
        scored = np.isfinite(self.option_logprobs).sum()
        return best_first(self.option_logprobs)[:scored].tolist()
