"""A study's summary, and what the report uses of the analyses' files. Each is checked on reading."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, read_json
from mi_fast.schema.scores import DataDescription, Interval

STUDY_FILE = "study.json"
STUDY_FORMAT_VERSION = 1

Document = TypeVar("Document")


@dataclass(frozen=True)
class Entry:
    """One of a study's arms under one seed."""

    label: str
    seed: int
    folders: list[str]  # Its run, evaluation and analyses, relative to the study's folder.
    published: str | None = None  # Its name among the paper's figures.
    point: str | None = None  # Its place along the study's axis.
    series: str = ""  # The line that it is on there.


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
class AttentionExample:
    task: str
    prompt: Any


@dataclass(frozen=True)
class Attention:
    per_layer: list[float]
    per_head: list[list[float]]
    uniform: float
    examples: list[AttentionExample]
    model: dict[str, Any] = field(default_factory=dict)
    data: DataDescription = field(default_factory=DataDescription)


@dataclass(frozen=True)
class ProbedTask:
    rows: int


@dataclass(frozen=True)
class Discrimination:
    own: float | None
    other: float | None
    gap: float | None
    tasks: dict[str, ProbedTask] = field(default_factory=dict)
    baseline: float | None = None


@dataclass(frozen=True)
class OptionOrder:
    sensitivity: float | None
    interval: Interval | None
    agreement: float
    tasks: dict[str, ProbedTask] = field(default_factory=dict)
    mean: float | None = None
    baseline: float | None = None


@dataclass(frozen=True)
class Probes:
    discrimination: Discrimination | None
    option_order: OptionOrder | None
    model: dict[str, Any] = field(default_factory=dict)
    decoding: dict[str, Any] = field(default_factory=dict)
    data: DataDescription = field(default_factory=DataDescription)


def read_document(path: Path, kind: type[Document], format_version: int) -> Document:
    stored = read_json(path)
    try:
        if isinstance(stored, dict) and "format_version" in stored:
            check_format(path, stored["format_version"], format_version)
        return msgspec.convert(stored, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: not as mi_fast writes it: {error}") from None
