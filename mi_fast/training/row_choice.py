"""Which rows `valid_fraction` holds out. A run keeps its first choice, so it never validates on a trained row."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mi_fast.data.conversations import opening_of
from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import image_digests
from mi_fast.data.sampling import held_out
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, read_json, write_json
from mi_fast.schema.images import UNREADABLE
from mi_fast.schema.rows import Row
from mi_fast.training.config import RUN_FILE, TrainConfig

FORMAT_VERSION = 1
ROW_CHOICE_FILE = "rows.json"
_KEYS_THAT_CHOOSE_ROWS = ("seed", "mixture", "tasks", "exclude_tasks", "groups", "clusters")
_WAY_ON = "choose another output, or go on with valid_fraction=0 and rows of their own in valid_data"


@dataclass(frozen=True)
class RowChoice:
    """What a run decided when it started."""

    valid_fraction: float
    held_out: list[int] | None  # Keys from `content_keys`. None if the run has not recorded them.
    first_release: dict[str, Any] | None = None  # For a run that version 0.1 started: what its rows followed from.

    def write(self, run: Path) -> None:
        write_json(run / ROW_CHOICE_FILE, {"format_version": FORMAT_VERSION, **asdict(self)})


def read_row_choice(run: Path) -> RowChoice:
    """For a run that has a checkpoint."""
    path = run / ROW_CHOICE_FILE
    try:
        if path.exists():
            stored = read_json(path)
            check_format(path, stored["format_version"], FORMAT_VERSION)
            return msgspec.convert(stored, RowChoice)
        path = run / RUN_FILE
        stored = read_json(path)
        settings = stored["settings"]
        basis = _basis(settings, stored["content"]["data"])
        return RowChoice(settings["valid_fraction"], held_out=None, first_release=basis)
    except (KeyError, TypeError, msgspec.ValidationError):
        raise UserError(f"{path}: not as mi_fast writes it") from None


def _basis(settings: dict[str, Any], fingerprint: str) -> dict[str, Any]:
    """What version 0.1's choice of rows followed from."""
    return {"data": fingerprint} | {key: settings[key] for key in _KEYS_THAT_CHOOSE_ROWS}


def _question_key(row: Row) -> int:
    """Leaves out the answer, and wording that a task shares, so that mending either moves no row."""
    if opening := opening_of(row):  # The turns of a conversation stay together: later ones hold the earlier answers.
        return int.from_bytes(hashlib.blake2b(opening.encode(), digest_size=8).digest())
    own_wording = [template.texts for template in row.templates] if row.instruction_origin == "rows" else []
    fields = {
        name: value.text if value.kind != "image" else Path(value.text).name for name, value in row.fields.items()
    }
    options = sorted(option.text for option in row.options if option.kind == "text")
    question = msgspec.json.encode([own_wording, fields, options], order="deterministic")
    return int.from_bytes(hashlib.blake2b(question, digest_size=8).digest())


def content_keys(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """A number that rows share if they have one picture, under any name; or no picture and one question."""
    images = list(dataset.images(rows))
    digests = image_digests(image for image in images if image)
    keys = [digests[image] if image else _question_key(dataset[index]) for index, image in zip(rows.tolist(), images)]
    return np.array(keys, np.uint64)


def hold_out(
    dataset: Dataset, rows: np.ndarray, config: TrainConfig, earlier: RowChoice | None
) -> tuple[np.ndarray, list[int]]:
    """A mark for each of `rows` that is for validation, and the keys to record."""
    if earlier and earlier.valid_fraction != config.valid_fraction:
        raise UserError(
            f"valid_fraction was {earlier.valid_fraction} and cannot become {config.valid_fraction}, "
            f"as the run has trained on its other rows; {_WAY_ON}"
        )
    keys = content_keys(dataset, rows)
    if earlier is None:
        readable = keys[keys != UNREADABLE]
        chosen = np.unique(readable[held_out(readable, config.valid_fraction, config.seed)])
        return np.isin(keys, chosen), chosen.tolist()

    if earlier.first_release == _basis(config.model_dump(mode="json"), dataset.fingerprint):
        # Version 0.1 held rows out by how their picture's path is spelt, so a copy of a picture could be on both sides.
        # Its runs go on with that split, but only the pictures that they never trained on are recorded as held out.
        is_held = held_out(dataset.image_keys(rows), config.valid_fraction, config.seed)
        chosen = np.setdiff1d(keys[is_held & (keys != UNREADABLE)], keys[~is_held])
        if config.allow_changes:
            is_held = np.isin(keys, chosen)
        return is_held, chosen.tolist()
    if earlier.held_out is None:
        raise UserError(
            "the rows or tasks have changed, and this run did not record which rows valid_fraction held out; "
            f"resume it once with them as they were, or {_WAY_ON}"
        )
    return np.isin(keys, np.array(earlier.held_out, np.uint64)), earlier.held_out
