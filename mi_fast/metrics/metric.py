"""What a metric is. Scores here run from 0 to 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from mi_fast.schema.outputs import Output
from mi_fast.schema.values import Value

if TYPE_CHECKING:  # Every command imports the metrics, and most need no arrays.
    from numpy import ndarray


class AnsweredRow(NamedTuple):
    prediction: Value
    references: Sequence[Value]
    options: Sequence[Value]


@dataclass(frozen=True)
class OverTask:
    """A score that is not the mean of independent answers' scores, in two steps so that its interval comes cheap.

    For an F1 over classes, the statistics are each class's hits, guesses and right answers. For CIDEr, `measure` weighs
    words by all of the task's references and gives each row one number, whose mean `combine` only picks.
    """

    # All of a task's rows under one instruction, to [rows, statistics].
    measure: Callable[[Sequence[AnsweredRow]], "ndarray"]
    # [samples, statistics], the means over each of some samples of those rows, to the [samples] scores.
    combine: Callable[["ndarray"], "ndarray"]


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A task's score is the mean of `score`, unless there is `over_task`. Then `score` only marks reports' examples."""

    name: str  # As rows and results write it.
    title: str  # As reports show it.
    outputs: tuple[Output, ...]  # The kinds of answer that it can score.
    score: Callable[[Value, Sequence[Value], Sequence[Value]], float]  # Of a prediction, its references and options.
    over_task: OverTask | None = None
