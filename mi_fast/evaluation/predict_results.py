"""How `predict` asks a row, and what it makes of the answer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mi_fast.benchmark.registry import TASKS
from mi_fast.data.drawings import write_drawing
from mi_fast.evaluation.asking import is_cut_off
from mi_fast.models.answerer import Answer, Request, Wording, best_first
from mi_fast.models.decoding import Decoding
from mi_fast.runtime.errors import UserError, brief
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.rows import Record, Row

DEFAULT_MAX_TOKENS = 512
RESULT_KEYS = frozenset({"id", "prediction", "logprob"})
OPTIONAL_RESULT_KEYS = frozenset({"options", "truncated"})


@dataclass(frozen=True)
class Asking:
    """How each row is asked."""

    decoding: Decoding
    instruction: int = 0  # Which of the task's.
    top: int | None = None  # How many of the best options to list; None for all, in their own order.

    def __post_init__(self) -> None:
        if self.top is None:
            return
        if not isinstance(self.top, int) or self.top < 1:
            raise UserError(f"top is at least 1, not {brief(self.top)}")
        if self.decoding.decode != "rank":
            raise UserError("top needs decode=rank")

    def check(self, row: Row) -> None:
        count = len(row.templates)
        if not 0 <= self.instruction < count:
            raise UserError(f"{row.place}: has {count} instructions, so none has the index {self.instruction}")

    def request(self, row: Row) -> Request:
        is_ranked = bool(row.options) and self.decoding.decode == "rank"
        usual_limit = TASKS[row.task].max_tokens if row.task in TASKS else DEFAULT_MAX_TOKENS
        return Request(
            row,
            wordings=[Wording(row.templates[self.instruction], row.options)],
            max_tokens=self.decoding.max_tokens or usual_limit,
            generate=not is_ranked,
            rank=is_ranked,
            top=self.top,
        )


def _best_options(row: Row, logprobs: np.ndarray) -> list[Record]:
    """Best first, and without probabilities, which would need every option's score."""
    scored = np.isfinite(logprobs).sum()
    best = best_first(logprobs)[:scored].tolist()
    return [{"option": row.written_options[index], "logprob": logprobs[index].item()} for index in best]


def _all_options(row: Row, logprobs: np.ndarray) -> list[Record]:
    weights = np.exp(logprobs - logprobs.max())
    probabilities = weights / weights.sum()
    return [
        {"option": option, "logprob": logprob, "probability": probability}
        for option, logprob, probability in zip(row.written_options, logprobs.tolist(), probabilities.tolist())
    ]


def ranked_result(request: Request, answer: Answer) -> Record:
    row = request.row
    logprobs = answer.option_logprobs
    assert logprobs is not None
    best = logprobs.argmax()
    options = _best_options(row, logprobs) if request.top else _all_options(row, logprobs)
    return {"prediction": row.options[best].to_json(), "logprob": logprobs[best].item(), "options": options}


def generated_result(row: Row, answer: Answer, picture_file: Path, guard: Guard) -> Record:
    """If the answer is a picture, it is written to `picture_file`."""
    if answer.value is None:
        assert answer.picture is not None
        write_drawing(answer.picture, picture_file, guard)
        prediction = {"image": str(picture_file)}
    else:
        prediction = answer.value.to_json()
    result: Record = {"prediction": prediction, "logprob": answer.logprob}
    if is_cut_off(row, answer):
        result["truncated"] = True
    return result
