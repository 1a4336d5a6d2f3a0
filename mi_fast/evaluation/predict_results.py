"""How `predict` asks a row, and what it makes of the answer."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mi_fast.benchmark.registry import TASKS
from mi_fast.data.drawings import write_drawing
from mi_fast.evaluation.answer_rule.rule import find_answer
from mi_fast.evaluation.asking import is_cut_off
from mi_fast.evaluation.box_drawing import draw_boxes
from mi_fast.metrics.accuracy import meant_options
from mi_fast.models.answerer import Answer, Answerer, Request, Wording, best_first
from mi_fast.models.decoding import Decoding, Mode
from mi_fast.runtime.errors import UserError, brief
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.rows import Record, Row
from mi_fast.schema.values import ImageCodes, Value

DEFAULT_MAX_TOKENS = 512
RESULT_KEYS = frozenset({"id", "prediction", "logprob"})
OPTIONAL_RESULT_KEYS = frozenset({"options", "truncated", "raw", "prompt", "drawing", "error"})


def usual_decode(answerer: Answerer) -> Mode:
    """Ranking, which always gives one of the options, for every model that can rank."""
    return "rank" if answerer.can_rank else "free"


def pictures_folder(output: Path | None) -> Path:
    """For the pictures that go with a file of lines."""
    return output.with_name(f"{output.stem}_images") if output else Path("predicted_images")


class Pictures(NamedTuple):
    """Where the pictures of the results go. In a folder, each is named by its row's index."""

    guard: Guard
    generated: Path
    drawn: Path | None  # For the rows' pictures with their boxes: a folder, or for one row a PNG file.

    def drawing_file(self, index: int) -> Path | None:
        if self.drawn is None or self.drawn.suffix.lower() == ".png":
            return self.drawn
        return self.drawn / f"{index}.png"


@dataclass(frozen=True, kw_only=True)
class Destination:
    """What the user says about where results go."""

    output: Path | None = None  # None is standard output.
    generated: Path | None = None  # For generated pictures. None is a folder beside `output`.
    draw: Path | None = None
    overwrite: bool = False

    def pictures(self, guard: Guard, *, is_one_row: bool) -> Pictures:
        if self.draw:
            suffix = self.draw.suffix.lower()
            is_file = suffix in (".png", ".jpg", ".jpeg") or self.draw.is_file()
            if is_file and not (suffix == ".png" and is_one_row):
                raise UserError(f"{self.draw}: drawings go into a folder, or for a single row into a .png file")
        return Pictures(guard, generated=self.generated or pictures_folder(self.output), drawn=self.draw)


@dataclass(frozen=True)
class Asking:
    """How each row is asked."""

    decoding: Decoding
    instruction: int = 0  # Which of the task's.
    top: int | None = None  # How many of the best options to list; None for all, in their own order.
    show_prompt: bool = False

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

    def request(self, row: Row, answerer: Answerer) -> Request:
        is_ranked = bool(row.options) and self.decoding.decode == "rank"
        spells_boxes = answerer.is_chat and row.output in BOX_OUTPUTS  # A task's limit allows four tokens for a box.
        usual_limit = TASKS[row.task].max_tokens if row.task in TASKS and not spells_boxes else DEFAULT_MAX_TOKENS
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


def _ranked(request: Request, answer: Answer) -> tuple[Value, Record]:
    row = request.row
    logprobs = answer.option_logprobs
    assert logprobs is not None
    best = logprobs.argmax()
    options = _best_options(row, logprobs) if request.top else _all_options(row, logprobs)
    return row.options[best], {"logprob": logprobs[best].item(), "options": options}


def _with_option_found(row: Row, answer: Answer) -> Answer:
    """A chat model's "Blue. The sky is..." as the option "blue". A hedge, or an answer of its own, stays as it is."""
    if answer.value is None or answer.value in row.options or row.output in BOX_OUTPUTS:
        return answer
    meant = meant_options(find_answer(answer.value, references=(), options=row.options), row.options)
    if len(meant) != 1:
        return answer
    return replace(answer, value=meant[0], text=answer.text or answer.value.text)


def _generated(row: Row, answer: Answer, picture_file: Path, guard: Guard) -> tuple[Value, Record]:
    """If the answer is a picture, it is written to `picture_file`."""
    value = answer.value
    if value is None:
        assert answer.picture is not None
        write_drawing(answer.picture, picture_file, guard)
        value = Value("image", (ImageCodes(str(picture_file)),))
    details: Record = {"logprob": answer.logprob}
    if answer.text is not None:
        details["raw"] = answer.text
    if is_cut_off(row, answer):
        details["truncated"] = True
    return value, details


def result_of(index: int, request: Request, answer: Answer, pictures: Pictures, *, is_chat: bool) -> Record:
    """For the row at `index`. Writes the pictures that go with it."""
    row = request.row
    if request.rank:
        value, details = _ranked(request, answer)
    else:
        if is_chat and row.options:
            answer = _with_option_found(row, answer)
        value, details = _generated(row, answer, pictures.generated / f"{index}.png", pictures.guard)
    result = {"id": index if row.id is None else row.id, "prediction": value.to_json(), **details}
    if (file := pictures.drawing_file(index)) and (drawing := draw_boxes(row, value)):
        write_drawing(drawing, file, pictures.guard)
        result["drawing"] = str(file)
    return result
