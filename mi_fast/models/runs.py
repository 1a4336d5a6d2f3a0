"""The models in a run's folder, of any family, and the names for them: `RUN` and `RUN:best`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json
from mi_fast.runtime.hub import CONFIG_FILE
from mi_fast.schema.scores import DataDescription, StoredScores

BEST_SUFFIX = ":best"
MODEL_FOLDER = "model"
CHECKPOINTS_FOLDER = "checkpoints"
VALIDATION_FOLDER = "valid"
OWN_SETTINGS_FILE = "settings.json"  # In a model folder that mi_fast wrote.
STEP_PATTERN = "step-" + "[0-9]" * 8

_SETTINGS_FILES = (OWN_SETTINGS_FILE, CONFIG_FILE)  # A folder with one of these is a model itself.


class Validated(NamedTuple):
    step: int
    score: float


def step_name(step: int) -> str:
    return f"step-{step:08d}"


def step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))


def _are_same_rows(first: DataDescription, second: DataDescription) -> bool:
    """What an earlier release did not record is empty, and does not count."""
    has_content = first.content and second.content
    pairs = (
        (first.selection, second.selection),
        (first.content, second.content) if has_content else (first.fingerprint, second.fingerprint),
        (first.pictures, second.pictures),
    )
    return all(one == other for one, other in pairs if one and other)


def _on_latest_rows(scores: Mapping[int, StoredScores]) -> list[Validated]:
    """Scores on other rows do not compare."""
    if not scores:
        return []
    latest = scores[max(scores)].data
    return [Validated(step, own.headline) for step, own in scores.items() if _are_same_rows(own.data, latest)]


def _validation_scores(run: Path) -> dict[int, StoredScores]:
    scores = {}
    for file in sorted(run.glob(f"{VALIDATION_FOLDER}/{STEP_PATTERN}/scores.json")):
        try:
            scores[step_of(file.parent)] = msgspec.convert(read_json(file), StoredScores)
        except msgspec.ValidationError as error:
            raise UserError(f"{file}: not the scores of a validation: {error}") from None
    return scores


def validations(run: Path) -> list[Validated]:
    """In the order of their steps, and only those on the rows of the latest."""
    return _on_latest_rows(_validation_scores(run))


def best_of(validated: list[Validated]) -> Validated | None:
    """The earliest of equals."""
    return max(validated, key=lambda one: one.score, default=None)


def best_checkpoint(run: Path) -> Validated | None:
    """Of the checkpoints that exist."""
    kept = set(map(step_of, run.glob(f"{CHECKPOINTS_FOLDER}/{STEP_PATTERN}")))
    scores = {step: own for step, own in _validation_scores(run).items() if step in kept}
    return best_of(_on_latest_rows(scores))


@cache
def _say_once(message: str) -> None:
    say(message)


def _best_folder(run: Path) -> Path:
    best = best_checkpoint(run)
    if best is None:
        raise UserError(
            f"{run}{BEST_SUFFIX}: {run} is not a run with a validated checkpoint; "
            "train with validation rows and eval_every"
        )
    _say_once(f"{run}{BEST_SUFFIX} is step {best.step:,}, with a validation score of {best.score:.2f}.")
    return run / CHECKPOINTS_FOLDER / step_name(best.step)


def resolve_model(name: str) -> str:
    """For `RUN` and `RUN:best`, the folder of that model. Any other name comes back as it is."""
    path = Path(name).expanduser()
    run = Path(name.removesuffix(BEST_SUFFIX)).expanduser()
    if not path.exists() and run.is_dir():
        return str(_best_folder(run))
    if not path.is_dir() or any((path / file).exists() for file in _SETTINGS_FILES):
        return name
    if any((path / MODEL_FOLDER / file).exists() for file in _SETTINGS_FILES):
        return str(path / MODEL_FOLDER)
    if checkpoints := sorted(path.glob(f"{CHECKPOINTS_FOLDER}/{STEP_PATTERN}")):
        raise UserError(f"{path}: this run has not finished; resume it, or name a checkpoint such as {checkpoints[-1]}")
    return name


def model_path(name: str) -> Path | None:
    """Where the model is on this machine. None if it is not here, or if its run has no such model at present."""
    try:
        path = Path(resolve_model(name)).expanduser()
    except UserError:
        return None
    return path if path.exists() else None
