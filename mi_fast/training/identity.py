"""What a run was made from, and how the present command differs from that."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mi_fast.data.fingerprints import picture_digests, pictures_fingerprint, rows_fingerprint
from mi_fast.models.trainee import Trainable
from mi_fast.runtime.hub import commit_of
from mi_fast.training.config import FREE_ON_RESUME, TrainConfig
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.deepspeed_config import DeepSpeedPlan, plan_deepspeed

SOURCE_KEYS = ("model", "tokenizer", "vqgan")
_COMMIT_DIGITS = 40  # Our own fingerprints are shorter.
_ROWS_ALWAYS_READ = 50_000
_SHORT_RUN_SHARE = 0.25  # Of an epoch.


def plan_keeping_precision(
    ds_config: Path, config: TrainConfig, stored: str | None, device: torch.device, ranks: int
) -> tuple[DeepSpeedPlan, TrainConfig]:
    """`plan_deepspeed`, with `auto` meaning the `stored` precision. A precision in the DeepSpeed file still wins."""
    if stored and config.precision == "auto":
        values = dict(config) | {"precision": stored}
        # It must not count as set by the user, or it would clash with the file's.
        config = TrainConfig.model_construct(config.model_fields_set - {"precision"}, **values)
    return plan_deepspeed(ds_config, config, device, ranks)


def _rows_in_use(curriculum: Curriculum) -> np.ndarray:
    """A few steps on a large dataset need not wait for all of its pictures to be read."""
    rows = []
    for stage in curriculum.stages:
        mixture = stage.mixture
        if len(mixture) > _ROWS_ALWAYS_READ and stage.samples < _SHORT_RUN_SHARE * len(mixture):
            rows.append(np.array([mixture.row(position) for position in range(stage.samples)]))
        else:
            rows += mixture.rows_by_task.values()
    return np.unique(np.concatenate(rows)).astype(np.int64)


def data_fingerprints(curriculum: Curriculum) -> dict[str, str]:
    dataset = curriculum.dataset
    in_use = _rows_in_use(curriculum)
    return {
        "rows": rows_fingerprint(dataset, np.arange(len(dataset))),
        "selection": hashlib.sha256(in_use.tobytes()).hexdigest()[:16],
        "pictures": pictures_fingerprint(picture_digests(dataset, in_use)),
    }


def source_fingerprints(config: TrainConfig, trainable: Trainable) -> dict[str, str]:
    """Of those sources that are on this machine, and a hub model's commit."""
    fingerprints = {key: trainable.source_fingerprint(getattr(config, key)) for key in SOURCE_KEYS}
    fingerprints["model"] = fingerprints["model"] or commit_of(config.model, config.revision)
    return {key: fingerprint for key, fingerprint in fingerprints.items() if fingerprint}


def decisive_settings(config: TrainConfig) -> dict[str, Any]:
    return config.model_dump(mode="json", exclude=set(FREE_ON_RESUME))


def _is_same_place(first: str | None, second: str | None) -> bool:
    if not first or not second:
        return False
    return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()


def changes(stored: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """Each key that differs between two forms of run.json, with the difference in words.

    Where both have a fingerprint, it decides. Otherwise sources are compared by name, and rows by their files' bytes.
    """
    defaults = TrainConfig().model_dump(mode="json")  # For keys that are newer than the run.
    before = defaults | stored["settings"] | stored["content"]
    old_prints = stored.get("fingerprints", {})
    new_prints = now["fingerprints"]
    same = {key: old_prints[key] == new_prints[key] for key in old_prints.keys() & new_prints.keys()}
    found = {}
    for key, value in (now["settings"] | now["content"]).items():
        is_same = before.get(key) == value
        if key in SOURCE_KEYS:
            is_same = same.get(key, is_same or _is_same_place(before[key], value))
        elif key == "data":
            is_same = same.get("rows", is_same)
        if is_same:
            continue
        if key == "model" and before[key] == value and len(old_prints.get(key, "")) == _COMMIT_DIGITS:
            commit = old_prints[key]
            found[key] = f"the commit of {value} (add revision={commit} to go on with the earlier one)"
        elif key in ("data", "instructions") or before.get(key) == value:
            found[key] = f"the content of the {key}"
        else:
            found[key] = f"{key} ({before.get(key)} then, {value} now)"
    if same.get("selection") and not same["pictures"]:
        found["pictures"] = "the content of the pictures"
    if same.get("selection") is False and not found:
        found["selection"] = "the choice of rows"
    return found
