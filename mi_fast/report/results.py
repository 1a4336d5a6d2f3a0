"""What is known of each model, and which of them are compared."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from mi_fast.benchmark.registry import is_text_task
from mi_fast.evaluation.files import ANALYSIS_FORMAT_VERSION, ATTENTION_FILE, PREDICTIONS_FILE, PROBES_FILE, SCORES_FILE
from mi_fast.evaluation.score_tables import decoding_in_words
from mi_fast.report.documents import (
    Attention,
    Probes,
    StudyFile,
    read_document,
)
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import has_checksum, read_yaml
from mi_fast.schema.scores import SCORES_FORMAT_VERSION, StoredScores
from mi_fast.training.config import CONFIG_FILE
from mi_fast.training.metrics_log import METRICS_FILE, read_metrics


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


def _are_scored(predictions: Path, checksum: str) -> bool:
    """Or the examples and differences would be of other answers than the scores are. 0.1 recorded no checksum."""
    return predictions.is_file() and (not checksum or has_checksum(predictions, checksum))


@dataclass
class Result:
    """What is known of one model."""

    seed: int | None = None
    metrics: list[dict[str, Any]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    scores: StoredScores | None = None
    attention: Attention | None = None
    probes: Probes | None = None
    predictions: Path | None = None  # The file that was scored, if it is still there.
    attention_folder: Path = Path()

    @property
    def model_name(self) -> str | None:
        for measurement in (self.scores, self.attention, self.probes):
            if measurement and measurement.model.get("name"):
                return str(measurement.model["name"])
        return None

    def read_scores(self, path: Path) -> None:
        self.scores = read_document(path, StoredScores, SCORES_FORMAT_VERSION)
        named = self.scores.predictions_file
        predictions = Path(named) if named else path.with_name(PREDICTIONS_FILE)
        if (named or path.name == SCORES_FILE) and _are_scored(predictions, self.scores.predictions_sha256):
            self.predictions = predictions

    def read(self, folder: Path) -> None:
        """Adds whatever the folder holds."""
        if (folder / METRICS_FILE).is_file():
            self.metrics = _checked_metrics(folder)
            if (folder / CONFIG_FILE).is_file():
                self.settings, _ = read_yaml(folder / CONFIG_FILE)
        if (folder / SCORES_FILE).is_file():
            self.read_scores(folder / SCORES_FILE)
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
    source: str | None = None  # Where it was read from, unless a study or its label says that.

    @property
    def decoding(self) -> str | None:
        """In words. None if it was not recorded."""
        first_seed = self.results[0]
        for measurement in (first_seed.scores, first_seed.probes):
            if measurement and measurement.decoding.get("decode"):
                return decoding_in_words(measurement.decoding)
        return None

    @property
    def is_ranked(self) -> bool:
        return any(task.decode == "rank" for scores in self.scores for task in scores.tasks.values())

    @property
    def heading(self) -> str:
        """For where the decoding has no place of its own."""
        return f"{self.label}; {self.decoding}" if self.decoding else self.label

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
    def whole_tasks(self) -> set[str]:
        """Those that every model was scored on in full, as far as it was scored on them at all."""
        tasks = [(name, task) for scores in self.all_scores for name, task in scores.tasks.items()]
        return {name for name, _ in tasks} - {name for name, task in tasks if task.coverage != "whole"}

    @property
    def origins(self) -> set[str]:
        """Where the data of all these measurements came from."""
        origins: set[str] = set()
        for result in self.all_results:
            for measurement in (result.scores, result.attention, result.probes):
                if measurement:
                    origins.add(measurement.data.origin)
        return origins
