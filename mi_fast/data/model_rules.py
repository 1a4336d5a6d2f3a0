"""What the checks of rows need to know of a model. Each family of models offers its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from mi_fast.data.dataset import Dataset
from mi_fast.data.instructions import SavedTasks
from mi_fast.data.picture_survey import PictureSurvey
from mi_fast.schema.geometry import Size, check_inside
from mi_fast.schema.rows import Row
from mi_fast.schema.templates import OPTIONS, Template
from mi_fast.schema.values import Value

_CHARS_PER_TOKEN = 4  # About so in English, for the usual tokenizers.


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


class EstimatingEncoder:
    """For a model whose tokenizer is not at hand. Its ids are blank, and it knows no limit to their number."""

    def __init__(self) -> None:
        self.cuts: Counter[str] = Counter()

    def _blank_ids(self, texts: Iterable[str], values: Sequence[Value], size: Size) -> list[int]:
        for value in values:
            for box in value.boxes:
                check_inside(box, size)
        chars = sum(map(len, texts)) + sum(len(value.text) for value in values)
        return [0] * (1 + chars // _CHARS_PER_TOKEN)

    def prompt(
        self, template: Template, fields: Mapping[str, Value], options: Sequence[Value], size: Size
    ) -> list[int]:
        shown = [value for slot in template.slots for value in (options if slot == OPTIONS else [fields[slot]])]
        return self._blank_ids(template.texts, shown, size)

    def answer(self, value: Value, size: Size) -> list[int]:
        return self._blank_ids((), [value], size)

    def target(self, value: Value, size: Size) -> list[int]:
        return self.answer(value, size)

    def check_option(self, value: Value, size: Size) -> None:
        self.answer(value, size)


@dataclass(frozen=True, kw_only=True)
class ModelRules:
    """What a model adds to the rules for its rows."""

    # Takes all the data, and the survey through which it opens any picture inside a field or an answer.
    make_encoder: Callable[[Iterable[Dataset], PictureSurvey], RowEncoder] = lambda *_: EstimatingEncoder()
    has_exact_lengths: bool = False  # False for an encoder that only stands in for a model's.
    instructions: SavedTasks = field(default_factory=dict)  # The templates and defaults saved with the model.
    check_row: Callable[[Row], None] = lambda row: None  # Refuses, with its place, a row that the model cannot take.
    task_names: bool = False  # Whether it is prompted with task names in place of instructions.
