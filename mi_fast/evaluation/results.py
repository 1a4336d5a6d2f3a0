"""Finished results: how to know their files, and where they came from."""

from pathlib import Path

import msgspec

from mi_fast.evaluation.files import PREDICTIONS_FILE, SCORES_FILE
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, has_checksum, read_json_object
from mi_fast.runtime.outputs import has_lines_of
from mi_fast.schema.predictions import PredictionLine
from mi_fast.schema.scores import SCORES_FORMAT_VERSION, Scores, StoredScores

CHECKSUM_KEY = "predictions_sha256"
_ORIGIN_KEYS = ("model", "data", "instructions", "decoding", CHECKSUM_KEY)


def is_scores(path: Path) -> bool:
    return {"format_version", "tasks", "model", "decoding"} <= read_json_object(path).keys()


def is_predictions(path: Path) -> bool:
    """Whether that file of an evaluation's folder is as mi_fast wrote it."""
    if checksum := read_json_object(path.with_name(SCORES_FILE)).get(CHECKSUM_KEY):
        return has_checksum(path, checksum)
    return has_lines_of(path, PredictionLine.__required_keys__, PredictionLine.__optional_keys__)


def predictions_file(path: Path) -> Path:
    """Takes that file, an evaluation's folder, or its scores.json."""
    if path.is_dir():
        return path / PREDICTIONS_FILE
    if path.suffix != ".json" or not is_scores(path):
        return path
    if path.name != SCORES_FILE:
        raise UserError(f"{path}: holds scores, and predictions are needed")
    return path.with_name(PREDICTIONS_FILE)


def recorded_origin(predictions: Path) -> dict[str, object]:
    """What the scores.json beside that file says of where it came from. Nothing if it is of another file."""
    path = predictions.with_name(SCORES_FILE)
    stored = read_json_object(path)
    if CHECKSUM_KEY in stored:
        is_of_this_file = has_checksum(predictions, stored[CHECKSUM_KEY])
    else:  # The first release recorded no checksum.
        is_of_this_file = predictions.name == PREDICTIONS_FILE and "format_version" in stored
    if not is_of_this_file:
        return {}
    check_format(path, stored.get("format_version"), SCORES_FORMAT_VERSION)
    return {key: stored[key] for key in _ORIGIN_KEYS if key in stored}


def with_origin(scores: Scores, origin: dict[str, object]) -> StoredScores:
    return msgspec.convert({**scores.to_json(), **origin}, StoredScores)
