"""What both ways of answering are given, and fill in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mi_fast.models.transformers.answering.drafts import Draft
from mi_fast.models.transformers.chat_template import Ids
from mi_fast.models.transformers.inputs import Frame, Prompt


@dataclass(eq=False)
class Question:
    """One prompt."""

    prompt: Prompt
    draft: Draft | None = None  # If an answer is to be generated.
    options: tuple[Ids, ...] = ()  # Those to rank, each with its end token.
    top: int | None = None  # Options that cannot be among this many best may stay at -inf.
    option_logprobs: np.ndarray | None = None


@dataclass(eq=False)
class Group:
    """Questions on one picture. If there are many, several groups in a row have the same frame."""

    frame: Frame
    questions: list[Question]


class Way(Protocol):
    def answered(self, groups: Iterable[Group]) -> Iterator[Group]:
        """The same groups in the same order, each once its drafts are finished and its options are ranked."""
