"""One answer to one row under one instruction: as `evaluate` writes it, and as it is read from any model's file."""

from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from mi_fast.schema.scores import AnswerRule
from mi_fast.schema.scoring_keys import ScoringKeys
from mi_fast.schema.values import Value


class RowFacts(TypedDict):
    """What a line says of its row, whatever the model answered. Values are in their JSON form."""

    task: str
    references: list[Any]
    metric: str
    text_task: NotRequired[bool]
    options: NotRequired[list[Any]]
    image: NotRequired[str]
    orientation: NotRequired[Literal["stored"]]
    scoring: NotRequired[dict[str, Any]]
    # Of the row's task. They are on every line so that no excerpt of a file can pass for the whole task.
    rows_in_data: NotRequired[int]
    rows_expected: NotRequired[int]


class AnswerFacts(TypedDict):
    """What a line says of the model's answer."""

    prediction: Any  # All that the model wrote, or the boxes in it.
    raw: NotRequired[str]  # What a chat model wrote, where boxes were read from it.
    answer_rule: NotRequired[AnswerRule]
    answer: NotRequired[Any]  # What the rule finds, if that is not `prediction`. Only people read it.
    ranked: NotRequired[Any]
    target_rank: NotRequired[int]
    truncated: NotRequired[bool]


class PredictionLine(RowFacts, AnswerFacts):
    """A line of an evaluation's predictions.jsonl."""

    id: Any
    row: int
    instruction: int
    decode: str
    prompt: Any


class Prediction(NamedTuple):
    """A line that has been read and checked."""

    place: str  # file:line
    task: str
    id: Any
    row: str  # Tells the task's rows apart, even those with the same id.
    instruction: int
    value: Value  # The answer that is scored: under the rule `find`, what is found in `written`.
    written: Value
    raw: str | None  # The text from which the boxes of `written` were read.
    answer_rule: AnswerRule
    ranked: Value | None  # The best option by exact ranking.
    target_rank: float | None  # Of the best right answer among the row's candidates, from 1.
    references: tuple[Value, ...]
    options: tuple[Value, ...]
    scoring: ScoringKeys
    rows_in_data: int | None
    rows_expected: int | None
    metric: str
    decode: str
    prompt: Any  # In its JSON form, since scoring never needs it. None if the line has none.
    image: str | None
    upright: bool  # Whether EXIF rotation applies.
    is_truncated: bool
    is_text_task: bool  # Whether it is of Natural Instructions.
    is_from_evaluate: bool  # Then its row was checked, and nothing in it can be a misunderstanding of the format.
    names_metric: bool
    names_box_format: bool
