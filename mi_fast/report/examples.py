"""The rows on which a model's answers disagree most, found in one pass over its predictions."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from mi_fast.evaluation.predictions import Prediction, read_predictions
from mi_fast.evaluation.scoring import agreement
from mi_fast.metrics.registry import METRICS
from mi_fast.runtime.errors import located
from mi_fast.schema.geometry import Box
from mi_fast.schema.values import Value, parse_value

EXAMPLES_PER_MODEL = 40


class Reply(NamedTuple):
    prompt: Value | None
    answer: Value
    score: float  # From 0 to 1.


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
        asked = {box: "prompt" for reply in self.replies if reply.prompt for box in reply.prompt.boxes}
        given = asked | {box: "reference" for value in self.references for box in value.boxes}
        answered = dict.fromkeys(box for reply in self.replies for box in reply.answer.boxes)
        return [*((role, box) for box, role in given.items()), *(("answer", box) for box in answered)]

    @property
    def rank(self) -> tuple[float, float]:
        """Least consistent first, then most often wrong."""
        return 101 if self.agreement is None else self.agreement, fmean(reply.score for reply in self.replies)


def _reply(line: Prediction) -> Reply:
    with located(line.place):
        prompt = None if line.record.get("prompt") is None else parse_value(line.record["prompt"])
    return Reply(prompt, line.value, METRICS[line.metric].score(line.value, line.references, line.options))


def _example(lines: Sequence[Prediction], agreeing: float | None) -> Example:
    first = lines[0]
    image, upright = first.record.get("image"), first.record.get("orientation") != "stored"
    replies = [_reply(line) for line in lines]
    return Example(
        first.task, str(first.record["id"]), agreeing, image and str(image), upright, first.references, replies
    )


def _rows(path: Path) -> Iterator[list[Prediction]]:
    """`evaluate` writes a row's lines next to each other."""
    return (list(lines) for _, lines in groupby(read_predictions(path), lambda line: (line.task, line.row)))


def least_consistent(path: Path, tasks: int, count: int = EXAMPLES_PER_MODEL) -> list[Example]:
    """About `count` rows. Each of the file's `tasks` gets an equal share, or one open-ended task would take all."""
    share = -(-count // max(tasks, 1))
    heaps: dict[str, list[tuple[float, int, list[Prediction]]]] = {}
    for number, lines in enumerate(_rows(path)):
        agreeing = agreement([line.value for line in lines], lines[0].options) if len(lines) > 1 else 1
        heap = heaps.setdefault(lines[0].task, [])
        (heapq.heappush if len(heap) < share else heapq.heappushpop)(heap, (-agreeing, -number, lines))
    examples = [
        _example(lines, -100 * negated if len(lines) > 1 else None)
        for heap in heaps.values()
        for negated, _, lines in sorted(heap, reverse=True)
    ]
    return sorted(examples, key=lambda example: example.rank)
