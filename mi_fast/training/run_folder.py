"""The folder of one run, and the guard against mixing two runs in it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mi_fast.evaluation.files import PREDICTIONS_FILE, PROGRESS_FOLDER, SCORES_FILE
from mi_fast.models.families import is_model_file_name
from mi_fast.models.runs import (
    BEST_SUFFIX,
    CHECKPOINTS_FOLDER,
    MODEL_FOLDER,
    OWN_SETTINGS_FILE,
    STEP_PATTERN,
    VALIDATION_FOLDER,
    best_checkpoint,
    step_name,
    step_of,
)
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import check_format, read_json, read_json_object, remove, write_json, write_text
from mi_fast.runtime.locks import LOCK_FILE
from mi_fast.runtime.outputs import Differs, Guard, check_all_ours, remove_ours
from mi_fast.training import identity
from mi_fast.training.checkpoints import Checkpoints, is_checkpoint_file
from mi_fast.training.config import CONFIG_FILE, PICTURE_KEYS, RUN_FILE, TrainConfig, config_to_yaml
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.events import EVENTS_FOLDER, EVENTS_PREFIX
from mi_fast.training.metrics_log import METRICS_FILE
from mi_fast.training.trackers.tracker import TRACKERS_FILE

FORMAT_VERSION = 1
DEEPSPEED_FILE = "ds_config.json"
EXPORT_FILE = "training.json"
_MODEL_NAME = re.compile(r"model(-step-\d{8}(-\d+)?)?")
# A checkpoint cannot go on under another value of these.
_SHAPE_KEYS = frozenset({
    *identity.SOURCE_KEYS, "bins", "bpe_size", "lora_rank", "lora_alpha", "freeze_resnet", "freeze_vision", "optimizer",
})  # fmt: skip


def _is_validation_file(path: Path) -> bool:
    if path.parent.name == PROGRESS_FOLDER:
        return path.parent.parent.match(STEP_PATTERN)
    return path.name in (SCORES_FILE, PREDICTIONS_FILE, LOCK_FILE) and path.parent.match(STEP_PATTERN)


def _is_model_file(path: Path) -> bool:
    is_ours = path.name == EXPORT_FILE or is_model_file_name(path.name)
    return is_ours and _MODEL_NAME.fullmatch(path.parent.name) is not None


def _is_events_file(path: Path) -> bool:
    return path.name.startswith(EVENTS_PREFIX)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_FOLDER
        self.checkpoints = Checkpoints(path / CHECKPOINTS_FOLDER)

    def check_is_ours(self) -> None:
        stored = read_json_object(self.path / RUN_FILE)
        if "format_version" in stored:
            check_format(self.path / RUN_FILE, stored["format_version"], FORMAT_VERSION)
        is_run = {"settings", "content"} <= stored.keys()
        if not is_run and self.path.is_dir() and any(not path.name.startswith(".") for path in self.path.iterdir()):
            raise UserError(f"{self.path}: holds files and is not a run; choose another output")

    def stored(self) -> dict[str, Any]:
        """run.json; empty until the run has something to lose."""
        metrics = self.path / METRICS_FILE
        has_metrics = metrics.exists() and metrics.stat().st_size > 0
        has_results = self.checkpoints.all() or self.model.exists() or has_metrics
        return read_json_object(self.path / RUN_FILE) if has_results else {}

    def precision(self) -> str | None:
        return self.stored().get("settings", {}).get("precision")

    def changes(self, now: Mapping[str, Any], *, allowed: bool) -> dict[str, str]:
        """How `now`, in the form of run.json, differs from the run. Refuses changes that it cannot go on with."""
        stored = self.stored()
        found = identity.changes(stored, now) if stored else {}
        for key in self._kept_by_model(stored, now):
            found.pop(key, None)
        can_go_on = _SHAPE_KEYS.isdisjoint(found) and bool(self.checkpoints.all())
        if found and not (allowed and can_go_on):
            way_on = "add allow_changes=true to go on from its checkpoint, " if can_go_on else ""
            raise Differs(
                f"{self.path}: holds a run that differs in {', '.join(found.values())}; "
                f"choose another output, {way_on}or add --overwrite to replace it"
            )
        return found

    def _kept_by_model(self, stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
        """The keys that only one of the two states, at the value that the run's model has anyway.

        Recipes have come to state what used to be left to the model, and runs from before that must still resume.
        """
        newest = self.checkpoints.all()[-1:] or [self.model]
        own = read_json_object(newest[0] / OWN_SETTINGS_FILE)
        before = stored.get("settings", {})
        return [key for key in PICTURE_KEYS if {before.get(key), now["settings"][key]} == {None, own.get(key)}]

    def record(self, now: Mapping[str, Any], config: TrainConfig, plan: DeepSpeedPlan) -> None:
        # The start of a resumed run may be gone, and its fingerprint still tells it from others.
        fingerprints = self.stored().get("fingerprints", {}) | now["fingerprints"]
        write_json(self.path / RUN_FILE, {"format_version": FORMAT_VERSION, **now, "fingerprints": fingerprints})
        recipe = config_to_yaml(config, without={"allow_changes", *plan.replaced_keys(config)})
        write_text(self.path / CONFIG_FILE, recipe)
        write_json(self.path / DEEPSPEED_FILE, read_json(plan.path))

    def clear(self, guard: Guard) -> None:
        """Removes the run's results, or refuses before removing any."""
        models = [path for path in self.path.iterdir() if _MODEL_NAME.fullmatch(path.name)]
        folders = {
            **dict.fromkeys(models, _is_model_file),
            self.checkpoints.folder: is_checkpoint_file,
            self.path / VALIDATION_FOLDER: _is_validation_file,
            self.path / EVENTS_FOLDER: _is_events_file,
        }
        for folder, is_ours in folders.items():
            check_all_ours(folder, is_ours)
            for path in (folder, *folder.rglob("*")):
                guard.check_not_input(path)
        for folder, is_ours in folders.items():
            remove_ours(folder, is_ours)
        remove(self.path / METRICS_FILE)
        remove(self.path / TRACKERS_FILE)

    def set_model_aside(self) -> None:
        """Keeps an earlier model under its step's name, where it cannot pass for the result of the present run."""
        if not (self.model.is_dir() and any(self.model.iterdir())):
            return
        name = f"model-{step_name(self.exported_step() or 0)}"
        kept = self.path / name
        number = 1
        while kept.exists():
            number += 1
            kept = self.path / f"{name}-{number}"
        self.model.rename(kept)
        say(f"The earlier model is kept as {kept}")

    def validation(self, step: int) -> Path:
        return self.path / VALIDATION_FOLDER / step_name(step)

    def forget_validation_after(self, step: int) -> None:
        """Those steps are about to be repeated."""
        for folder in self.path.glob(f"{VALIDATION_FOLDER}/{STEP_PATTERN}"):
            if step_of(folder) > step:
                remove_ours(folder, _is_validation_file)

    def exported_step(self) -> int | None:
        return read_json_object(self.model / EXPORT_FILE).get("step")

    def has_stopped_early(self) -> bool:
        return bool(read_json_object(self.model / EXPORT_FILE).get("stopped_early"))

    def say_best(self) -> None:
        if best := best_checkpoint(self.path):
            say(f"The best on validation is {self.path}{BEST_SUFFIX}: step {best.step:,}, with {best.score:.2f}.")

    def best_step(self) -> int | None:
        best = best_checkpoint(self.path)
        return best.step if best else None
