"""What a metric is. Scores here run from 0 to 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from mi_fast.schema.outputs import Output
from mi_fast.schema.values import Value

if TYPE_CHECKING:  # Every command imports the metrics, and most need no arrays.
    from numpy import ndarray


class AnsweredRow(NamedTuple):
    prediction: Value
    references: Sequence[Value]
    options: Sequence[Value]
    group: str | None = None  # Rows of one group must all be right, for consistency.
    target_rank: float | None = None  # Of the best right answer among the row's candidates, from 1.


@dataclass(frozen=True)
class OverTask:
    """A score that is not the mean of independent answers' scores, in two steps so that its interval comes cheap.

    For an F1 over classes, the statistics are each class's hits, guesses and right answers. For CIDEr, `measure` weighs
    words by all of the task's references and gives each row one number, whose mean `combine` only picks.
    """

    # All of a task's rows under one instruction, to [rows, statistics]. `compare` mixes the rows of two models, so a
    # column must mean the same whatever was answered. Columns that one model lacks at the end count as 0.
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
    # The key of a row's `scoring` that it reads. Votes are handed to it in place of the references.
    needs: Literal["votes", "group", "candidates"] | None = None


def only_statistic(means: "ndarray") -> "ndarray":
    """The `combine` of a metric that gives each row one number, and is their mean."""
    return means[:, 0]
