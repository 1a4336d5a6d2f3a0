"""What `compare` finds. Every difference is B minus A, on the scores' scale."""

from dataclasses import dataclass

from mi_fast.schema.scores import Baseline, Interval


@dataclass(frozen=True, kw_only=True)
class Difference:
    a: float
    b: float
    difference: float
    interval: Interval  # 95%, of the difference.
    p: float  # Two-sided: how often equal models would differ by as much.


@dataclass(frozen=True, kw_only=True)
class TaskDifference(Difference):
    """Of a task's headline score, which is a mean over instructions."""

    metric: str
    rows: int
    clusters: int  # Rows that share a photo or a group count as one observation.
    baseline: Baseline | None
    sensitivity: Difference | None  # None with one instruction.
    sensitivity_is_meaningless: bool  # True if either model is blind on this task.


@dataclass(frozen=True, kw_only=True)
class Side:
    """One of the two evaluations."""

    path: str
    model: str
    decoding: str
    sensitivity_is_meaningless: bool | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """An overall difference is None if no task counts towards it."""

    a: Side
    b: Side
    aggregate: Difference | None
    sensitivity: Difference | None
    sensitivity_above_baseline: Difference | None  # Over `tasks_above_baseline` alone.
    tasks_above_baseline: list[str]  # Those on which neither model is blind.
    text_aggregate: Difference | None
    text_tasks: list[str]
    tasks: dict[str, TaskDifference]
