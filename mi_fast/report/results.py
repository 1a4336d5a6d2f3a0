"""Finds the results in folders, and groups those that are to be compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from mi_fast.benchmark.registry import is_text_task
from mi_fast.evaluation.files import ANALYSIS_FORMAT_VERSION, ATTENTION_FILE, PROBES_FILE, SCORES_FILE
from mi_fast.report.documents import (
    STUDY_FILE,
    STUDY_FORMAT_VERSION,
    Attention,
    Probes,
    StudyFile,
    read_document,
)
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_yaml
from mi_fast.schema.scores import SCORES_FORMAT_VERSION, StoredScores
from mi_fast.training.config import CONFIG_FILE
from mi_fast.training.metrics_log import METRICS_FILE, read_metrics

_RESULT_FILES = (METRICS_FILE, SCORES_FILE, ATTENTION_FILE, PROBES_FILE)
_SEARCH_DEPTH = 3


def _checked_metrics(run: Path) -> list[dict[str, Any]]:
    fault = UserError(f"{run / METRICS_FILE}: not as mi_fast writes it: each line holds a step and its numbers")
    try:
        lines = read_metrics(run)
        msgspec.convert(lines, list[dict[str, float | None]])  # Only as a check: it would make floats of the steps.
    except (ValueError, msgspec.ValidationError):
        raise fault from None
    if not all("step" in line for line in lines):
        raise fault
    return lines


def _text_tasks(scores: StoredScores) -> list[str]:
    """Those of Natural Instructions. The first release went by their names alone."""
    if scores.text_tasks is None:
        return [task for task in scores.tasks if is_text_task(task)]
    return scores.text_tasks


@dataclass
class Result:
    """What is known of one model."""

    seed: int | None = None
    metrics: list[dict[str, Any]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    scores: StoredScores | None = None
    attention: Attention | None = None
    probes: Probes | None = None
    evaluation_folder: Path = Path()
    attention_folder: Path = Path()

    def read(self, folder: Path) -> None:
        """Adds whatever the folder holds."""
        if (folder / METRICS_FILE).is_file():
            self.metrics = _checked_metrics(folder)
            if (folder / CONFIG_FILE).is_file():
                self.settings, _ = read_yaml(folder / CONFIG_FILE)
        if (folder / SCORES_FILE).is_file():
            self.scores = read_document(folder / SCORES_FILE, StoredScores, SCORES_FORMAT_VERSION)
            self.evaluation_folder = folder
        if (folder / ATTENTION_FILE).is_file():
            self.attention = read_document(folder / ATTENTION_FILE, Attention, ANALYSIS_FORMAT_VERSION)
            self.attention_folder = folder
        if (folder / PROBES_FILE).is_file():
            self.probes = read_document(folder / PROBES_FILE, Probes, ANALYSIS_FORMAT_VERSION)


@dataclass
class Contender:
    """One of the things compared, with a result for each seed."""

    label: str
    results: list[Result]
    published: str | None = None  # Its name among the paper's figures.
    point: str | None = None  # Its place along the study's axis.
    series: str = ""  # The line that it is on there.

    @property
    def scores(self) -> list[StoredScores]:
        return [result.scores for result in self.results if result.scores]

    @property
    def probes(self) -> list[Probes]:
        return [result.probes for result in self.results if result.probes]


@dataclass
class Comparison:
    title: str
    contenders: list[Contender]
    study: StudyFile | None = None

    @property
    def scored(self) -> list[Contender]:
        return [contender for contender in self.contenders if contender.scores]

    @property
    def all_results(self) -> list[Result]:
        return [result for contender in self.contenders for result in contender.results]

    @property
    def all_scores(self) -> list[StoredScores]:
        return [result.scores for result in self.all_results if result.scores]

    @property
    def seeds(self) -> list[int]:
        return sorted({result.seed for result in self.all_results if result.seed is not None})

    @property
    def text_tasks(self) -> set[str]:
        return {task for scores in self.all_scores for task in _text_tasks(scores)}

    @property
    def origins(self) -> set[str]:
        """Where the data of all these measurements came from."""
        origins: set[str] = set()
        for result in self.all_results:
            for measurement in (result.scores, result.attention, result.probes):
                if measurement:
                    origins.add(measurement.data.origin)
        return origins


def _is_study(folder: Path) -> bool:
    return (folder / STUDY_FILE).is_file()


def _holds_a_result(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _RESULT_FILES)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/") if path.is_dir() and not path.name.startswith("."))


def _read_study(folder: Path) -> Comparison:
    study = read_document(folder / STUDY_FILE, StudyFile, STUDY_FORMAT_VERSION)
    contenders: dict[str, Contender] = {}
    for entry in study.entries:
        result = Result(seed=entry.seed)
        for relative in entry.folders:
            result_folder = folder / relative
            if not _holds_a_result(result_folder):
                raise UserError(f"{result_folder.resolve()}: its results are gone; run the study again")
            result.read(result_folder)
        if entry.label not in contenders:
            contenders[entry.label] = Contender(
                entry.label, results=[], published=entry.published, point=entry.point, series=entry.series
            )
        contenders[entry.label].results.append(result)
    return Comparison(study.title, list(contenders.values()), study)


def _search(folder: Path, depth: int = _SEARCH_DEPTH) -> Iterator[Path]:
    """Folders with a study or a result, but not those which a study, a probe or a run made for its own use."""
    if _is_study(folder) or _holds_a_result(folder):
        yield folder
    is_probe = (folder / PROBES_FILE).is_file()
    if depth == 0 or _is_study(folder) or is_probe:
        return
    subfolders = _subfolders(folder)
    is_run = (folder / METRICS_FILE).is_file()
    if is_run:
        subfolders = [path for path in subfolders if path.name != "valid"]
    if any(map(_is_study, subfolders)):  # Then the other folders hold the studies' runs.
        subfolders = [path for path in subfolders if _is_study(path)]
    for path in subfolders:
        yield from _search(path, depth - 1)


def _short_name(folder: Path, among: Sequence[Path]) -> str:
    """The shortest end of its path that no other folder shares."""
    others = [other for other in among if other != folder]
    for length in range(1, len(folder.parts)):
        end = folder.parts[-length:]
        if all(other.parts[-length:] != end for other in others):
            return str(Path(*end))
    return str(folder)


def _read_loose(folders: Sequence[Path]) -> Comparison:
    """Results that belong to no study."""
    contenders = []
    for folder in folders:
        result = Result()
        result.read(folder)
        contenders.append(Contender(_short_name(folder, among=folders), [result]))
    if not any(contender.scores for contender in contenders):  # Then each run's last validation stands in.
        for contender, folder in zip(contenders, folders):
            if validations := sorted(folder.glob(f"valid/*/{SCORES_FILE}")):
                contender.results[0].read(validations[-1].parent)
                contender.label += " (validation)"
    return Comparison("Runs and evaluations", contenders)


def find_comparisons(folders: Sequence[Path]) -> list[Comparison]:
    """One for each study, and one for everything else."""
    found: list[Path] = []
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder}: no such folder")
        inside = list(_search(folder.resolve()))
        if not inside:
            raise UserError(f"{folder}: holds no run, evaluation, analysis or finished study")
        found += [path for path in inside if path not in found]

    comparisons = [_read_study(folder) for folder in found if _is_study(folder)]
    if loose := [folder for folder in found if not _is_study(folder)]:
        comparisons.append(_read_loose(loose))
    return comparisons
