"""What scores.json holds, in its order. Scores run from 0 to 100.

A default stands for what an earlier release did not record, so `msgspec.convert` reads the files of every release.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

SCORES_FORMAT_VERSION = 1

Interval = tuple[float, float]  # The 95% bootstrap interval.
# `datasets` are the benchmark's real rows, and `generated` ones only borrow its task names.
Origin = Literal["datasets", "generated", "unknown"]
# `strict` scores all that the model wrote, as the paper does. `find` scores the answer that is found in it.
AnswerRule = Literal["strict", "find"]
# `whole` is a dataset's complete official split, and `part` is known to lack rows. One's own rows are `unknown`.
Coverage = Literal["whole", "part", "unknown"]
# Why a task's spread over instructions says nothing of the model's steadiness.
Blindness = Literal["one answer", "not above the baseline"]


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """The best of the ways to answer that look at neither the picture nor the question."""

    name: str
    score: float


@dataclass(frozen=True, kw_only=True)
class MetricScore:
    """A task under one metric and one way of decoding. `max`, `mean` and `std` are over its instructions."""

    metric: str
    decode: str
    per_instruction: list[float]
    max: float
    mean: float
    std: float | None  # None with one instruction.
    interval: Interval  # Of the mean.
    baseline: Baseline | None = None


@dataclass(frozen=True, kw_only=True)
class ClassScore:
    """One option of a task whose rows all have the same options. The scores are means over instructions."""

    rows: int  # Those whose right answer it is.
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, kw_only=True)
class TaskScore(MetricScore):
    """A task's headline score, and what else is known of it."""

    rows: int  # Those that were scored.
    rows_in_data: int | None = None  # More than `rows` if the task was sampled.
    rows_expected: int | None = None  # Of the dataset's official split.
    coverage: Coverage = "unknown"
    sensitivity: float | None = None  # 100 x std / mean.
    blind: Blindness | None = None  # If it is set, `sensitivity` is meaningless.
    agreement: float | None  # The share of pairs of instructions that give a row the same answer.
    truncated: int = 0  # Answers that reached the length limit.
    without_box: int = 0  # Answers in text where a box was asked for.
    unmatched: int = 0  # Answers that gave no single option.
    answer_rule: AnswerRule = "strict"
    strict: MetricScore | None = None  # The headline under the rule `strict`, where that is not `answer_rule`.
    others: list[MetricScore] = field(default_factory=list)
    classes: dict[str, ClassScore] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Scores:
    """What follows from a predictions file alone. An overall score is None if no task counts towards it."""

    format_version: int = SCORES_FORMAT_VERSION
    metrics_version: int = 1
    aggregate: float | None
    aggregate_max: float | None
    sensitivity: float | None
    text_aggregate: float | None
    strict_aggregate: float | None = None  # Only if some task has `strict`.
    baseline_aggregate: float | None = None
    text_baseline_aggregate: float | None = None
    # True if the aggregate is not above the baselines', or every task of `sensitivity` is `blind`.
    sensitivity_is_meaningless: bool | None = None
    sensitivity_above_baseline: float | None = None  # Over `tasks_above_baseline` alone.
    tasks_above_baseline: list[str] | None = None  # Those of the tasks of `sensitivity` that are not `blind`.
    intervals: dict[str, Interval] = field(default_factory=dict)  # By the name of an overall score.
    text_tasks: list[str] | None = None  # Those of Natural Instructions. The first release went by their names alone.
    tasks: dict[str, TaskScore]

    @property
    def overall(self) -> dict[str, float | None]:
        return {
            "aggregate": self.aggregate,
            "aggregate_max": self.aggregate_max,
            "sensitivity": self.sensitivity,
            "text_aggregate": self.text_aggregate,
        }

    @property
    def headline(self) -> float:
        """The one figure by which to compare two models: over the multimodal tasks, if there are any."""
        score = self.text_aggregate if self.aggregate is None else self.aggregate
        assert score is not None, "every task counts towards one of the two"
        return score

    def to_json(self) -> dict[str, Any]:
        """Equal to what is read from a file of these scores, which has lists in place of tuples."""
        return json.loads(json.dumps(asdict(self)))


@dataclass(frozen=True, kw_only=True)
class DataDescription:
    """The rows that a result was measured on."""

    files: list[str] = field(default_factory=list)
    image_root: str | None = None
    origin: Origin = "unknown"
    fingerprint: str = ""  # Of the whole files.
    rows: int = 0
    selection: str = ""  # Of the chosen rows' numbers.
    content: str = ""  # Of the chosen rows, however their files spell them.
    pictures: str = ""


@dataclass(frozen=True, kw_only=True)
class InstructionsDescription:
    sources: list[str] = field(default_factory=list)
    fingerprint: str = ""


@dataclass(frozen=True, kw_only=True)
class StoredScores(Scores):
    """An evaluation's scores.json, or what `score` gives: the scores, and where they came from."""

    model: dict[str, Any] = field(default_factory=dict)  # Each family of models has its own keys.
    data: DataDescription = DataDescription()
    instructions: InstructionsDescription = InstructionsDescription()
    decoding: dict[str, Any] = field(default_factory=dict)
    predictions_sha256: str = ""
    predictions_file: str | None = None  # Where `score` found them, if they are not an evaluation's.
