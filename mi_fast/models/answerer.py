"""All that evaluation and prediction know of a model: it takes rows with their wordings, and yields answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import Dataset, open_dataset
from mi_fast.data.instructions import SavedTasks
from mi_fast.data.row_settings import RowSettings
from mi_fast.models.decoding import Decoding
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.rows import Row
from mi_fast.schema.templates import Template
from mi_fast.schema.values import Value


class Wording(NamedTuple):
    """One way to ask a row."""

    template: Template
    shown_options: Sequence[Value]  # The row's options, in the order in which the prompt lists them.


class Request(NamedTuple):
    """A row, the ways to word it, and what to find out for each."""

    row: Row
    wordings: Sequence[Wording]
    max_tokens: int
    generate: bool
    rank: bool
    top: int | None = None  # Ranking finds only this many best options. None scores them all.


@dataclass(frozen=True)
class Answer:
    """To one wording of a request."""

    value: Value | None = None  # What was generated, unless that is a picture.
    logprob: float | None = None  # Of what was generated.
    option_logprobs: np.ndarray | None = None  # In the order of the row's options; -inf outside the request's `top`.
    picture: Image.Image | None = None
    reached_limit: bool = False  # Whether generation went on until the request's `max_tokens`.
    text: str | None = None  # What a chat model wrote, where `value` holds the boxes that were read from it.


@dataclass
class Mishaps:
    """What went wrong without stopping the work, and so has to be mentioned."""

    cut_prompts: int = 0
    damaged_pictures: set[str] = field(default_factory=set)


class PromptAttention(NamedTuple):
    """How much one prompt's text attends to its picture."""

    row: Row
    weights: np.ndarray  # [layers, heads, patch rows, patch columns], averaged over the text.
    uniform: float  # What the picture would get if all parts of the prompt got the same.


def best_first(logprobs: np.ndarray) -> np.ndarray:
    """The order of the options. Of two with equal scores, the earlier one comes first."""
    return np.argsort(-logprobs, kind="stable")


class Answerer(ABC):
    """A model that is ready to answer. Only the abstract methods are needed."""

    instructions: SavedTasks = MappingProxyType({})  # The templates that it was trained with, by task.
    uses_task_names: bool = False  # Whether it was trained on task names in place of instructions.
    is_chat: bool = False  # Whether it may explain itself, so that scoring looks for the answer in its text.
    can_rank: bool = True  # Whether it can give the log-probabilities of options.

    @abstractmethod
    def answer(self, requests: Iterable[Request], decoding: Decoding) -> Iterator[tuple[Request, Sequence[Answer]]]:
        """An answer for each wording, in the order of the requests. Callers put rows on one picture together."""

    @abstractmethod
    def written_prompt(self, row: Row, wording: Wording) -> Value:
        """What the model is asked, for people to read."""

    def exact_prompt(self, row: Row, wording: Wording) -> str:
        """The text that the model is given, with its special tokens and after any cut."""
        return self.written_prompt(row, wording).text

    @abstractmethod
    def answer_length(self, text: str, boxes: int) -> int:
        """How much of `max_tokens` an answer with that text and so many boxes takes."""

    def describe(self) -> dict[str, Any]:
        """The settings that can change its answers. They are stored with results, which resume only under the same."""
        return {}

    def check_can_answer(self, row: Row) -> None:
        """Refuses a row before any work is done."""
        if row.output == "image":
            raise UserError(f"{row.place}: this model cannot give an image as the answer")

    def check_decoding(self, decoding: Decoding) -> None:  # noqa: B027
        """Refuses what it cannot do, before any work is done or earlier work is discarded."""

    def prepare_for(self, rows: int, ranks: Ranks) -> None:  # noqa: B027
        """All ranks call this together, before they share out a job of that many rows."""

    def take_mishaps(self) -> Mishaps:
        """Those since the last call."""
        return Mishaps()

    def attention(self, requests: Iterable[Request]) -> Iterator[PromptAttention]:
        """One for each wording, in the order of the requests. Every row has a picture."""
        raise UserError("this model does not show its attention")

    def open(
        self,
        data: Path,
        files: Sequence[Path],
        settings: RowSettings | None = None,
        *,
        needs_target: bool = True,
    ) -> Dataset:
        """The rows, worded as this model expects."""
        return open_dataset(
            data,
            files,
            settings=settings or RowSettings(),
            saved=self.instructions,
            built_ins=BUILT_INS,
            task_names=self.uses_task_names,
            needs_target=needs_target,
        )
