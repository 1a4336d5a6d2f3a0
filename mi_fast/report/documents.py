"""The stored results that a report reads: only the fields that it uses, checked on reading."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from mi_fast.benchmark.registry import is_text_task
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, read_json

STUDY_FILE = "study.json"
STUDY_FORMAT_VERSION = 1

Document = TypeVar("Document")
Interval = tuple[float, float]


@dataclass(frozen=True)
class Entry:
    """One of a study's arms under one seed."""

    label: str
    seed: int
    folders: list[str]  # Its run, evaluation and analyses, relative to the study's folder.
    published: str | None = None
    point: str | None = None
    series: str = ""


@dataclass(frozen=True)
class StudyFile:
    title: str
    entries: list[Entry]
    axis: str | None = None
    notes: list[str] = field(default_factory=list)
    command: str = ""
    hardware: str = ""
    format_version: int = STUDY_FORMAT_VERSION


@dataclass(frozen=True)
class Data:
    origin: str = "unknown"
    fingerprint: str = ""
    selection: str = ""
    content: str = ""  # This and `pictures` are absent from the first release's results.
    pictures: str = ""


@dataclass(frozen=True)
class TaskScore:
    metric: str
    decode: str
    max: float
    mean: float
    std: float | None
    rows: int = 0
    agreement: float | None = None
    others: list["TaskScore"] = field(default_factory=list)


@dataclass(frozen=True)
class Scores:
    tasks: dict[str, TaskScore]
    aggregate: float | None
    aggregate_max: float | None
    sensitivity: float | None
    text_aggregate: float | None
    intervals: dict[str, Interval] = field(default_factory=dict)
    data: Data = Data()
    metrics_version: int = 1
    text_tasks: list[str] | None = None

    def is_text(self, task: str) -> bool:
        """Whether it is a task of Natural Instructions. The first release went by its name alone."""
        return is_text_task(task) if self.text_tasks is None else task in self.text_tasks


@dataclass(frozen=True)
class AttentionExample:
    task: str
    prompt: Any


@dataclass(frozen=True)
class Attention:
    per_layer: list[float]
    per_head: list[list[float]]
    uniform: float
    examples: list[AttentionExample]
    data: Data = Data()


@dataclass(frozen=True)
class Discrimination:
    own: float | None
    other: float | None
    gap: float | None


@dataclass(frozen=True)
class OptionOrder:
    sensitivity: float | None
    interval: Interval | None
    agreement: float


@dataclass(frozen=True)
class Probes:
    discrimination: Discrimination | None
    option_order: OptionOrder | None
    data: Data = Data()


def read_document(path: Path, kind: type[Document], format_version: int) -> Document:
    stored = read_json(path)
    try:
        if isinstance(stored, dict) and "format_version" in stored:
            check_format(path, stored["format_version"], format_version)
        return msgspec.convert(stored, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: not as mi_fast writes it: {error}") from None
