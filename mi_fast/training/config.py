"""Reads a run's settings: a recipe states what differs from the defaults, and the command line overrides both."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ConfigDict, ValidationError, model_validator

from mi_fast.data.row_settings import RowSettings
from mi_fast.models.families import DEFAULT_MODEL, families, family_of
from mi_fast.models.runs import OWN_SETTINGS_FILE, model_path
from mi_fast.models.training_keys import SCRATCH_ONLY
from mi_fast.runtime.errors import UserError, brief, suggestion
from mi_fast.runtime.extras import require_extra
from mi_fast.runtime.files import read_json_object, read_yaml
from mi_fast.runtime.hub import is_hub_name
from mi_fast.training.keys import DataKeys, ExecutionKeys, ModelKeys, OptimisationKeys, WatchingKeys

CONFIGS = Path(__file__).parents[1] / "configs"
# In a run folder: its recipe, and what it was made from.
CONFIG_FILE = "config.yaml"
RUN_FILE = "run.json"


class TrainConfig(WatchingKeys, ExecutionKeys, OptimisationKeys, DataKeys, ModelKeys):
    """All the keys. pydantic lists those of the last base first."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="after")
    def _check_needs(self) -> Self:
        if self.patience and not self.eval_every:
            raise UserError("patience counts validations, so it needs eval_every")
        for tracker in self.log_to:
            require_extra(tracker, f"log_to={tracker}")
        return self

    @property
    def lora_scale(self) -> float:
        if not self.lora_rank:
            return 0.0
        alpha = self.lora_alpha or 2 * self.lora_rank
        return alpha / self.lora_rank

    @property
    def row_settings(self) -> RowSettings:
        return RowSettings(
            image_root=self.image_root,
            instructions=self.instructions,
            instruction=self.instruction,
            columns=self.columns or {},
        )


# These change how a run is carried out or watched, and not what it learns. The data is compared by its content,
# and a hub model by its commit.
FREE_ON_RESUME = frozenset({
    "output", "data", "text_data", "image_root", "instructions", "micro_batch", "activation_checkpointing",
    "cuda_graphs", "kernels", "decoder", "valid_data", "valid_rows_per_task", "eval_every", "log_every", "save_every",
    "save_minutes", "keep_checkpoints", "allow_changes", "feature_cache_gb", "revision", "columns", "log_to",
})  # fmt: skip
# What other trainers call some of our keys, for the hint after an unknown one.
_KNOWN_ELSEWHERE = {
    "learning_rate": "lr",
    "num_train_epochs": "epochs",
    "max_grad_norm": "clip_norm",
    "per_device_train_batch_size": "micro_batch",
    "gradient_checkpointing": "activation_checkpointing",
    "model_name_or_path": "model",
    "report_to": "log_to",
    "early_stopping": "patience",
    "early_stopping_patience": "patience",
}
# A recipe may hold these keys under this heading. They then count only for a run from OFA's released weights.
_RELEASED_SECTION = "for_released_weights"
PICTURE_KEYS = ("image_size", "missing_image")
_EITHER_OR = (("steps", "epochs"), ("text_steps", "text_epochs"), ("valid_data", "valid_fraction"))


def find_config(name: str, suffix: str) -> Path:
    """A path, or the bare name of a file that comes with the package."""
    shipped = [CONFIGS / name, CONFIGS / f"{name}{suffix}"] if Path(name).name == name else []
    for path in (Path(name).expanduser(), *shipped):
        if path.is_file():
            return path
    known = ", ".join(sorted(path.name for path in CONFIGS.glob(f"*{suffix}")))
    raise UserError(f"{name}: no such file, and not one of {known}")


def _parse_value(key: str, text: str) -> Any:
    """A plain value stays text until its key's type is known, so output=1e5 remains a name."""
    has_no_type = key == "processor"
    is_collection = text.startswith(("[", "{")) and key != "instruction"  # A template may well start so.
    if has_no_type or is_collection:
        return yaml.safe_load(text)
    if text.lower() in ("null", "none"):
        return None
    return text


def _overriding(earlier: Any, later: Any) -> Any:
    """A mapping adds to an earlier one. Any other value replaces it."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | later
    return later


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Each is `key=value`, or `key.entry=value` for one entry of a mapping."""
    values: dict[str, Any] = {}
    for override in overrides:
        dotted_key, equals, text = override.partition("=")
        if not equals or not text:
            raise UserError(f"{override}: expected key=value")
        key, _, entry = dotted_key.partition(".")
        try:
            value = _parse_value(key, text)
        except yaml.YAMLError:
            raise UserError(f"{override}: not a valid list or mapping") from None
        if entry:
            value = _overriding(values.get(key), {entry: value})
        values[key] = value
    return values


def checked_config(values: Mapping[str, Any], places: Mapping[str, str]) -> TrainConfig:
    """`places` says where each key was written."""
    for key, value in values.items():
        if key not in TrainConfig.model_fields:
            hint = suggestion(_KNOWN_ELSEWHERE.get(key, key), TrainConfig.model_fields, cutoff=0.6)
            raise UserError(f"{places[key]}: unknown key {key!r}{hint}")
        if isinstance(value, bool) and TrainConfig.model_fields[key].annotation not in (bool, bool | None):
            raise UserError(f"{places[key]}: {key} is {value}, and it is not a switch")
    try:
        return TrainConfig(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0])
        cause = fault["msg"].replace("Input should", "it should")
        raise UserError(f"{places[key]}: {key} is {brief(values[key])}, and {cause}") from None


def _is_ofa(model: str, revision: str | None) -> bool:
    """OFA is the family that is asked last. The default model is known without the hub."""
    return model == DEFAULT_MODEL or family_of(model, revision) is families()[-1]


def is_released_ofa(model: str, revision: str | None) -> bool:
    """Whether it is in one of OFA's own layouts, and so was neither trained here nor is of another family."""
    path = model_path(model)
    if path is None and not is_hub_name(model):
        return False
    if path and (path / OWN_SETTINGS_FILE).exists():
        return False
    return _is_ofa(model, revision)


def _read_recipe(recipe: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Its values, and where each was written. Its name gives the default output."""
    path = find_config(recipe, ".yaml")
    written, places = read_yaml(path)
    given = {key: value for key, value in written.items() if value is not None}
    return {"output": Path("runs") / path.stem} | given, places


def _displaced_keys(values: Mapping[str, Any], places: Mapping[str, str], overrides: Mapping[str, Any]) -> set[str]:
    """The recipe's keys that would contradict the overrides. Refuses either of them if it contradicts itself."""
    displaced: set[str] = set()
    for first, second in _EITHER_OR:
        if overrides.get(first) and overrides.get(second):
            raise UserError(f"command line: give {first} or {second}, not both")
        if overrides.get(first) or overrides.get(second):
            displaced.update((first, second))
        elif values.get(first) and values.get(second):
            raise UserError(f"{places[second]}: give {first} or {second}, not both")
    if "model" in overrides and not str(overrides["model"]).startswith("scratch:"):
        displaced.update(SCRATCH_ONLY)
    return displaced


def keys_for_released_weights(recipe: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Those of that section which neither the rest of the recipe nor the overrides mention."""
    values, places = _read_recipe(recipe)
    section = values.get(_RELEASED_SECTION, {})
    if not isinstance(section, dict) or not section.keys() <= set(PICTURE_KEYS):
        raise UserError(f"{places[_RELEASED_SECTION]}: {_RELEASED_SECTION} may hold only {' and '.join(PICTURE_KEYS)}")
    checked = checked_config(section, dict.fromkeys(section, places.get(_RELEASED_SECTION, recipe)))
    return {key: getattr(checked, key) for key in section if key not in values and key not in overrides}


def _left_to_the_model(run: Path) -> set[str]:
    """The picture keys that the run in that folder was begun without, as those of the first release were."""
    settings = read_json_object(run / RUN_FILE).get("settings")
    return {key for key in PICTURE_KEYS if settings.get(key) is None} if isinstance(settings, dict) else set()


def read_config(
    recipe: str | None, overrides: Mapping[str, Any], *, for_any_model: bool = False, overwrite: bool = False
) -> TrainConfig:
    """`for_any_model` leaves out the keys that the recipe has for released weights alone.

    A run that was begun without those keys goes on without them, unless it may be overwritten.
    """
    values, places = _read_recipe(recipe) if recipe else ({}, {})
    values.pop(_RELEASED_SECTION, None)
    for key in _displaced_keys(values, places, overrides):
        values.pop(key, None)
    for key, value in overrides.items():
        if value is None and key in TrainConfig.model_fields:  # Back to the default.
            values.pop(key, None)
        else:
            values[key] = _overriding(values.get(key), value)
            places[key] = "command line"
    config = checked_config(values, places)
    is_shipped = recipe is not None and find_config(recipe, ".yaml").parent.samefile(CONFIGS)
    has_papers_picture = is_shipped and config.missing_image and "missing_image" not in overrides
    if has_papers_picture and not _is_ofa(config.model, config.revision):  # Other models need no picture.
        del values["missing_image"]
        config = checked_config(values, places)
    pinned = keys_for_released_weights(recipe, overrides) if recipe and not for_any_model else {}
    if pinned and not overwrite:
        kept_unset = _left_to_the_model(config.output)
        pinned = {key: value for key, value in pinned.items() if key not in kept_unset}
    if pinned and is_released_ofa(config.model, config.revision):
        return config.model_copy(update=pinned)
    return config


def config_to_yaml(config: TrainConfig, without: set[str]) -> str:
    """Every key, as a recipe that gives this run again."""
    unused = {second for first, second in _EITHER_OR if getattr(config, first)}
    return yaml.safe_dump(config.model_dump(mode="json", exclude=unused | without), sort_keys=False, allow_unicode=True)
