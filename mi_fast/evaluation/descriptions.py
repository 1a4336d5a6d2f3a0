"""Where a result came from, and whether two results came from the same model, data and settings."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.fingerprints import picture_digests, pictures_fingerprint, rows_fingerprint
from mi_fast.evaluation.files import ATTENTION_FILE, PROGRESS_FILE, PROGRESS_FOLDER, SCORES_FILE
from mi_fast.evaluation.origin import data_origin
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.identity import source_fingerprint
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import Precision, automatic_precision, local_device
from mi_fast.runtime.files import read_json_object

Description = dict[str, Any]

PICTURES = "the pictures"
AUTOMATIC_PRECISIONS = ("fp32", "bf16", "fp16")  # What `auto` can have meant.
_MODEL_LABELS = {"fingerprint": "the model", "tokenizer": "the tokenizer", "vqgan": "the VQ-GAN"}


def describe_model(name: str, bundle: Bundle, tokenizer: str | None = None, vqgan: Path | None = None) -> Description:
    """`tokenizer` and `vqgan` are what the user put in place of the model's own."""
    return {
        "name": name,
        "fingerprint": bundle.fingerprint(),
        "tokenizer": source_fingerprint(tokenizer) or tokenizer,
        "vqgan": source_fingerprint(vqgan),
    }


def describe_predictor(model: Description, predictor: Predictor) -> Description:
    return model | {"precision": predictor.precision} | predictor.settings.describe()


def describe_data(dataset: Dataset, rows: np.ndarray, digests: np.ndarray | None = None) -> Description:
    """`digests` are the rows' `picture_digests`, if they are known already."""
    return {
        "files": [str(file.path) for file in dataset.files],
        "image_root": dataset.parser.image_root,
        "origin": data_origin(dataset),
        "fingerprint": dataset.fingerprint,
        "rows": len(rows),
        "selection": hashlib.sha256(rows.astype(np.int64).tobytes()).hexdigest()[:16],
        "content": rows_fingerprint(dataset, rows),
        "pictures": pictures_fingerprint(picture_digests(dataset, rows) if digests is None else digests),
    }


def _section(description: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = description.get(name)
    return section if isinstance(section, dict) else {}


def differences(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """In words. Names and paths do not count, and neither does what an earlier release did not record."""

    def differs(section: str, key: str) -> bool:
        before, after = _section(stored, section), _section(now, section)
        return key in before and key in after and before[key] != after[key]

    found = []
    for section in ("model", "decoding"):
        for key, value in _section(now, section).items():
            if key != "name" and differs(section, key):
                found.append(_MODEL_LABELS.get(key) or f"{key} ({stored[section][key]} then, {value} now)")
    if differs("data", "selection"):
        found.append(f"the choice of rows ({stored['data'].get('rows')} then, {now['data']['rows']} now)")
        return found  # Whatever follows from the rows differs too.
    if differs("data", "content" if "content" in _section(stored, "data") else "fingerprint"):
        found.append("the rows")
    if differs("data", "pictures"):
        found.append(PICTURES)
    if differs("instructions", "fingerprint"):
        found.append("the instructions")
    return found


def precision_for(output: Path, asked: Precision, model: Description, *, overwrite: bool) -> Precision:
    """`auto` keeps the precision of this model's work in `output`, though it may mean another on this machine."""
    if asked != "auto":
        return asked
    patterns = [f"{PROGRESS_FOLDER}/{PROGRESS_FILE}", f"*/{PROGRESS_FOLDER}/{PROGRESS_FILE}"]
    if not overwrite:
        patterns += [SCORES_FILE, ATTENTION_FILE, f"*/{SCORES_FILE}"]  # The probes' evaluations lie one deeper.
    for path in (path for pattern in patterns for path in sorted(output.glob(pattern))):
        stored = _section(read_json_object(path), "model")
        if stored.get("fingerprint") == model["fingerprint"] and stored.get("precision") in AUTOMATIC_PRECISIONS:
            if stored["precision"] != automatic_precision(local_device())[0]:
                say(f"Keeping {stored['precision']}, the precision of the work in {output}.")
            return stored["precision"]
    return asked
