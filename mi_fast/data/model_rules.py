"""What the checks of rows need to know of a model. Each family of models offers its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from mi_fast.data.dataset import Dataset
from mi_fast.data.picture_survey import PictureSurvey
from mi_fast.schema.geometry import Size
from mi_fast.schema.templates import Template
from mi_fast.schema.values import Value


class RowEncoder(Protocol):
    """Turns the parts of a row into token ids, or raises a `UserError`. `size` is that of the row's picture."""

    cuts: Counter[str]  # How many prompts and targets it has shortened.

    def prompt(
        self, template: Template, fields: Mapping[str, Value], options: Sequence[Value], size: Size
    ) -> list[int]: ...

    def answer(self, value: Value, size: Size) -> list[int]:
        """Whole, however long it is."""

    def target(self, value: Value, size: Size) -> list[int]:
        """As training sees it, so cut to fit."""

    def check_option(self, value: Value, size: Size) -> None:
        """Refuses an option that the model could not rank."""


@dataclass(frozen=True, kw_only=True)
class ModelRules:
    """What a model adds to the rules for its rows."""

    # Takes all the data, and the survey through which it opens any picture inside a field or an answer.
    make_encoder: Callable[[Iterable[Dataset], PictureSurvey], RowEncoder]
    has_exact_lengths: bool  # False for an encoder that only stands in for a model's.
    instructions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # The templates saved with the model.
    task_names: bool = False  # Whether it is prompted with task names in place of instructions.
