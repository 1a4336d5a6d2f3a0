"""`score`: the scores of a file of predictions, in the form of an evaluation's."""

from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import msgspec

from mi_fast.evaluation.files import PREDICTIONS_FILE, SCORES_FILE
from mi_fast.evaluation.predictions import Lines
from mi_fast.evaluation.results import CHECKSUM_KEY, is_predictions, is_scores, recorded_origin, with_origin
from mi_fast.evaluation.scoring import scores_of
from mi_fast.evaluation.task_lines import read_tasks
from mi_fast.runtime.files import checksum_of, json_bytes, replacing_last, write_bytes
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.scores import DataDescription, StoredScores


def origin_of_file(path: Path) -> dict[str, object]:
    """Without an evaluation's scores.json beside it, a file has only its own name to tell whose it is."""
    return recorded_origin(path) or {
        "model": {"name": path.absolute().parent.name if path.name == PREDICTIONS_FILE else path.name},
        CHECKSUM_KEY: checksum_of(path),
        "predictions_file": str(path.absolute()),
    }


def score_lines(lines: Lines, *, name: str | None = None, data: DataDescription | None = None) -> StoredScores:
    """`name` is the model's. `data` describes the rows with which the lines were completed."""
    scores = with_origin(scores_of(read_tasks(lines)), origin_of_file(lines.path))
    if name:
        scores = replace(scores, model=scores.model | {"name": name})
    if data and not scores.data.files:
        scores = replace(scores, data=data, predictions_file=None)  # That file cannot be read without the rows.
    return scores


def store(scores: StoredScores, lines: Lines, output: Path, guard: Guard) -> StoredScores:
    """Writes completed lines and their scores as an evaluation's folder."""
    content = b"".join(msgspec.json.encode(record) + b"\n" for _, record in lines.records())
    scores = replace(scores, predictions_sha256=sha256(content).hexdigest())
    predictions, scores_file = output / PREDICTIONS_FILE, output / SCORES_FILE
    has_new_lines = guard.needs_writing(predictions, content, is_predictions, called=output)
    has_new_scores = guard.needs_writing(scores_file, json_bytes(scores.to_json()), is_scores, called=output)
    if has_new_lines or has_new_scores:
        with replacing_last(scores_file, scores.to_json()):
            write_bytes(predictions, content)
    return scores
