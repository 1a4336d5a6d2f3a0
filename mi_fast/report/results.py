"""Finds the results in folders, and groups those that are to be compared."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from mi_fast.evaluation import scoring
from mi_fast.evaluation.files import ANALYSIS_FORMAT_VERSION, ATTENTION_FILE, PROBES_FILE, SCORES_FILE
from mi_fast.report.documents import (
    STUDY_FILE,
    STUDY_FORMAT_VERSION,
    Attention,
    Probes,
    Scores,
    StudyFile,
    read_document,
)
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_yaml
from mi_fast.training.config import CONFIG_FILE
from mi_fast.training.metrics_log import METRICS_FILE, read_metrics

_RESULT_FILES = (METRICS_FILE, SCORES_FILE, ATTENTION_FILE, PROBES_FILE)
_SEARCH_DEPTH = 3

Part = TypeVar("Part")


def _checked_metrics(run: Path) -> list[dict[str, Any]]:
    try:
        lines = read_metrics(run)
        if all("step" in line for line in msgspec.convert(lines, list[dict[str, float | None]])):
            return lines
    except (ValueError, msgspec.ValidationError):
        pass
    raise UserError(f"{run / METRICS_FILE}: not as mi_fast writes it: each line holds a step and its numbers")


@dataclass
class Result:
    """What is known of one model."""

    seed: int | None = None
    metrics: list[dict[str, Any]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    scores: Scores | None = None
    attention: Attention | None = None
    probes: Probes | None = None
    evaluation_folder: Path = Path()
    attention_folder: Path = Path()

    def read(self, folder: Path) -> "Result":
        if (folder / METRICS_FILE).is_file():
            self.metrics = _checked_metrics(folder)
            self.settings = read_yaml(folder / CONFIG_FILE)[0] if (folder / CONFIG_FILE).is_file() else {}
        if (folder / SCORES_FILE).is_file():
            self.scores = read_document(folder / SCORES_FILE, Scores, scoring.FORMAT_VERSION)
            self.evaluation_folder = folder
        if (folder / ATTENTION_FILE).is_file():
            self.attention = read_document(folder / ATTENTION_FILE, Attention, ANALYSIS_FORMAT_VERSION)
            self.attention_folder = folder
        if (folder / PROBES_FILE).is_file():
            self.probes = read_document(folder / PROBES_FILE, Probes, ANALYSIS_FORMAT_VERSION)
        return self


@dataclass
class Contender:
    """One of the things compared, with a result for each seed."""

    label: str
    results: list[Result]
    published: str | None = None
    point: str | None = None
    series: str = ""

    def each(self, part: Callable[[Result], Part | None]) -> list[Part]:
        return [found for result in self.results if (found := part(result)) is not None]

    @property
    def scores(self) -> list[Scores]:
        return self.each(lambda result: result.scores)


@dataclass
class Comparison:
    title: str
    contenders: list[Contender]
    study: StudyFile | None = None

    @property
    def scored(self) -> list[Contender]:
        return [contender for contender in self.contenders if contender.scores]

    @property
    def text_tasks(self) -> set[str]:
        every = (scores for contender in self.contenders for scores in contender.scores)
        return {task for scores in every for task in scores.tasks if scores.is_text(task)}

    @property
    def origins(self) -> set[str]:
        results = [result for contender in self.contenders for result in contender.results]
        return {part.data.origin for own in results for part in (own.scores, own.attention, own.probes) if part}


def _holds_a_result(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _RESULT_FILES)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/") if path.is_dir() and not path.name.startswith("."))


def _read_study(folder: Path) -> Comparison:
    study = read_document(folder / STUDY_FILE, StudyFile, STUDY_FORMAT_VERSION)
    contenders: dict[str, Contender] = {}
    for entry in study.entries:
        result = Result(entry.seed)
        for own in (folder / relative for relative in entry.folders):
            if not _holds_a_result(own):
                raise UserError(f"{own.resolve()}: its results are gone; run the study again")
            result.read(own)
        new = Contender(entry.label, [], entry.published, entry.point, entry.series)
        contenders.setdefault(entry.label, new).results.append(result)
    return Comparison(study.title, list(contenders.values()), study)


def _search(folder: Path, depth: int = _SEARCH_DEPTH) -> Iterator[Path]:
    """Folders with a study or a result. What lies inside a probe, or beside a study, is only their material."""
    if (folder / STUDY_FILE).is_file() or _holds_a_result(folder):
        yield folder
    if not depth or (folder / STUDY_FILE).is_file() or (folder / PROBES_FILE).is_file():
        return
    inner = [path for path in _subfolders(folder) if not (path.name == "valid" and (folder / METRICS_FILE).is_file())]
    for path in [path for path in inner if (path / STUDY_FILE).is_file()] or inner:
        yield from _search(path, depth - 1)


def _short_names(folders: Sequence[Path]) -> list[str]:
    """The shortest end of each path that no other shares."""

    def shortest(own: tuple[str, ...]) -> str:
        others = [folder.parts for folder in folders if folder.parts != own]
        lengths = (n for n in range(1, len(own)) if all(other[-n:] != own[-n:] for other in others))
        return str(Path(*own[-next(lengths, len(own)) :]))

    return [shortest(folder.parts) for folder in folders]


def _read_loose(folders: Sequence[Path]) -> Comparison:
    contenders = [Contender(name, [Result().read(folder)]) for name, folder in zip(_short_names(folders), folders)]
    if not any(contender.scores for contender in contenders):  # Then each run's last validation stands in.
        for contender, folder in zip(contenders, folders):
            if validations := sorted(folder.glob(f"valid/*/{SCORES_FILE}")):
                contender.results[0].read(validations[-1].parent)
                contender.label += " (validation)"
    return Comparison("Runs and evaluations", contenders)


def find_comparisons(folders: Sequence[Path]) -> list[Comparison]:
    """One for each study, and one for everything else."""
    found: dict[Path, None] = {}
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder}: no such folder")
        if not (own := list(_search(folder.resolve()))):
            raise UserError(f"{folder}: holds no run, evaluation, analysis or finished study")
        found |= dict.fromkeys(own)
    studies = [folder for folder in found if (folder / STUDY_FILE).is_file()]
    loose = [folder for folder in found if folder not in studies]
    return [*map(_read_study, studies), *([_read_loose(loose)] if loose else [])]
