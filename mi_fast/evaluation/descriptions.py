"""Where a result came from, and whether two results came from the same model, data and settings."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import picture_digests, pictures_fingerprint, rows_fingerprint
from mi_fast.evaluation.files import ATTENTION_FILE, PROGRESS_FILE, PROGRESS_FOLDER, SCORES_FILE
from mi_fast.runtime.choices import FLOAT_PRECISIONS, Precision
from mi_fast.runtime.console import say
from mi_fast.runtime.files import read_json_object
from mi_fast.schema.scores import DataDescription, Origin

Description = dict[str, Any]  # As it is stored, so that a key which an earlier release did not record is absent.

PICTURES = "the pictures"
# For the keys whose values are fingerprints, which would tell a reader nothing.
_MODEL_LABELS = {"fingerprint": "the model", "tokenizer": "the tokenizer", "vqgan": "the VQ-GAN"}


def describe_rows(dataset: Dataset, rows: np.ndarray, origin: Origin) -> DataDescription:
    """All but their pictures, which need not be at hand."""
    return DataDescription(
        files=[str(file.path) for file in dataset.files],
        image_root=dataset.parser.image_root,
        origin=origin,
        fingerprint=dataset.fingerprint,
        rows=len(rows),
        selection=hashlib.sha256(rows.astype(np.int64).tobytes()).hexdigest()[:16],
        content=rows_fingerprint(dataset, rows),
    )


def describe_data(dataset: Dataset, rows: np.ndarray, origin: Origin, digests: np.ndarray | None = None) -> Description:
    """`digests` are the rows' `picture_digests`, if they are known already."""
    if digests is None:
        digests = picture_digests(dataset, rows)
    return asdict(describe_rows(dataset, rows, origin)) | {"pictures": pictures_fingerprint(digests)}


def _section(description: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = description.get(name)
    return section if isinstance(section, dict) else {}


def is_of_a_server(description: Mapping[str, Any]) -> bool:
    return "endpoint" in _section(description, "model")


def differences(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """In words. Names and paths do not count, and neither does what an earlier release did not record."""

    def differs(section: str, key: str) -> bool:
        before = _section(stored, section)
        after = _section(now, section)
        return key in before and key in after and before[key] != after[key]

    found = []
    for section in ("model", "decoding"):
        for key, value in _section(now, section).items():
            if key != "name" and differs(section, key):
                found.append(_MODEL_LABELS.get(key) or f"{key} ({stored[section][key]} then, {value} now)")
    if differs("data", "selection"):
        found.append(f"the choice of rows ({stored['data'].get('rows')} then, {now['data']['rows']} now)")
        return found  # Whatever follows from the rows differs too.
    # The first release recorded only a fingerprint of the whole files.
    rows_key = "content" if "content" in _section(stored, "data") else "fingerprint"
    if differs("data", rows_key):
        found.append("the rows")
    if differs("data", "pictures"):
        found.append(PICTURES)
    if differs("instructions", "fingerprint"):
        found.append("the instructions")
    return found


def _models_of_kept_work(output: Path, *, overwrite: bool) -> Iterator[Mapping[str, Any]]:
    """Unfinished work comes first. The probes' evaluations lie one folder deeper."""
    progress_file = f"{PROGRESS_FOLDER}/{PROGRESS_FILE}"
    patterns = [progress_file, f"*/{progress_file}"]
    if not overwrite:
        patterns += [SCORES_FILE, ATTENTION_FILE, f"*/{SCORES_FILE}"]
    for pattern in patterns:
        for path in sorted(output.glob(pattern)):
            yield _section(read_json_object(path), "model")


def precision_for(output: Path, asked: Precision, model: Description, *, overwrite: bool) -> Precision:
    """`auto` keeps the precision of this model's work in `output`, though it may mean another on this machine."""
    if asked != "auto":
        return asked
    for stored in _models_of_kept_work(output, overwrite=overwrite):
        if stored.get("fingerprint") == model["fingerprint"] and stored.get("precision") in FLOAT_PRECISIONS:
            from mi_fast.runtime.devices import automatic_precision, local_device  # It imports torch.

            automatic, _ = automatic_precision(local_device())
            if stored["precision"] != automatic:
                say(f"Keeping {stored['precision']}, the precision of the work in {output}.")
            return stored["precision"]
    return asked
