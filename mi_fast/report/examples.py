"""The rows on which a model's answers disagree most, found in one pass over its predictions."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from mi_fast.evaluation.answer_counts import agreement
from mi_fast.evaluation.predictions import read_predictions
from mi_fast.metrics.registry import METRICS
from mi_fast.runtime.errors import located
from mi_fast.schema.geometry import Box
from mi_fast.schema.predictions import Prediction
from mi_fast.schema.values import Value, parse_value

EXAMPLES_PER_MODEL = 40


class Reply(NamedTuple):
    prompt: Value | None
    answer: Value
    score: float  # From 0 to 1.
    written: Value | None  # All that the model wrote, if the answer is only a part of that.


@dataclass(frozen=True)
class Example:
    task: str
    id: str
    agreement: float | None  # From 0 to 100. None with one instruction.
    image: str | None
    upright: bool
    references: Sequence[Value]
    replies: Sequence[Reply]

    @property
    def boxes(self) -> list[tuple[str, Box]]:
        """Each with its role, in the order of drawing. A reference that is also an option is drawn once."""
        given: dict[Box, str] = {}
        for reply in self.replies:
            if reply.prompt:
                given |= dict.fromkeys(reply.prompt.boxes, "prompt")
        for reference in self.references:
            given |= dict.fromkeys(reference.boxes, "reference")
        answered = dict.fromkeys(box for reply in self.replies for box in reply.answer.boxes)
        return [(role, box) for box, role in given.items()] + [("answer", box) for box in answered]

    @property
    def rank(self) -> tuple[float, float]:
        """Least consistent first, then most often wrong. Rows with one instruction come last."""
        agreeing = math.inf if self.agreement is None else self.agreement
        return agreeing, fmean(reply.score for reply in self.replies)


class _Candidate(NamedTuple):
    """Ordered so that a heap drops the most consistent row first, and of equal ones the latest."""

    negated_agreement: float
    negated_position: int
    lines: list[Prediction]


def _reply(line: Prediction) -> Reply:
    prompt = None
    if line.prompt is not None:
        with located(line.place):
            prompt = parse_value(line.prompt)
    score = METRICS[line.metric].score(line.value, line.references, line.options)
    written = Value("text", (line.raw,)) if line.raw else line.written
    return Reply(prompt=prompt, answer=line.value, score=score, written=None if written == line.value else written)


def _example(candidate: _Candidate) -> Example:
    lines = candidate.lines
    first = lines[0]
    return Example(
        task=first.task,
        id=str(first.id),
        agreement=-100 * candidate.negated_agreement if len(lines) > 1 else None,
        image=first.image,
        upright=first.upright,
        references=first.references,
        replies=[_reply(line) for line in lines],
    )


def _rows(path: Path) -> Iterator[list[Prediction]]:
    """`evaluate` writes a row's lines next to each other."""
    for _, lines in groupby(read_predictions(path), key=lambda line: (line.task, line.row)):
        yield list(lines)


def _agreement(lines: Sequence[Prediction]) -> float:
    if len(lines) == 1:
        return 1
    return agreement([line.value for line in lines], lines[0].options)


def least_consistent(path: Path, tasks: int, count: int = EXAMPLES_PER_MODEL) -> list[Example]:
    """About `count` rows. Each of the file's `tasks` gets an equal share, or one open-ended task would take all."""
    rows_per_task = math.ceil(count / max(tasks, 1))
    heaps: dict[str, list[_Candidate]] = {}
    for position, lines in enumerate(_rows(path)):
        heap = heaps.setdefault(lines[0].task, [])
        heapq.heappush(heap, _Candidate(-_agreement(lines), -position, lines))
        if len(heap) > rows_per_task:
            heapq.heappop(heap)

    examples = []
    for heap in heaps.values():
        examples += [_example(candidate) for candidate in sorted(heap, reverse=True)]
    return sorted(examples, key=lambda example: example.rank)
