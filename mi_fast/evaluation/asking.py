"""What every way of asking a model shares: wordings, shares of the rows, and what to say of the answers."""

from collections.abc import Callable, Sequence

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.pictures import say_damaged
from mi_fast.models.answerer import Answer, Mishaps, Wording
from mi_fast.runtime.console import say
from mi_fast.runtime.ranks import Ranks
from mi_fast.schema.rows import Row

Wordings = Callable[[Row], Sequence[Wording]]


def every_instruction(row: Row) -> list[Wording]:
    return [Wording(template, row.options) for template in row.templates]


def grouped_by_picture(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The same rows, in an order that lets a model encode each picture once."""
    return rows[np.argsort(dataset.image_keys(rows), kind="stable")]


def own_share(rows: np.ndarray, ranks: Ranks) -> np.ndarray:
    """A stretch of neighbours, so that few pictures are needed on two ranks."""
    return np.array_split(rows, ranks.count)[ranks.rank]


def is_cut_off(row: Row, answer: Answer) -> bool:
    """Whether the length limit ended the answer. A single box, a picture and an option are whole at any length."""
    return answer.reached_limit and row.output not in ("box", "image") and answer.value not in row.options


def say_mishaps(of_each_rank: Sequence[Mishaps]) -> None:
    if cut_prompts := sum(own.cut_prompts for own in of_each_rank):
        say(f"{cut_prompts:,} prompts were too long, and were cut in their longest field.")
    say_damaged({name for own in of_each_rank for name in own.damaged_pictures})
