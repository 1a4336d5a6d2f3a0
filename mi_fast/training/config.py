"""Training keys. The defaults are here, a recipe states what differs, and the command line overrides both."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from mi_fast.kernels.modes import Mode
from mi_fast.models.families import DEFAULT_MODEL
from mi_fast.models.training_keys import SCRATCH_ONLY, BatchNormMode, MissingImage, PromptMode
from mi_fast.runtime.choices import DecoderName, TrainingPrecision
from mi_fast.runtime.errors import UserError, brief, suggestion
from mi_fast.runtime.files import read_yaml

CONFIGS = Path(__file__).parents[1] / "configs"
# In a run folder: its recipe, and what it was made from.
CONFIG_FILE = "config.yaml"
RUN_FILE = "run.json"


def _listed(value: Any) -> Any:
    """A list may be written with commas alone, and a list of one number as that number."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int | float) else value


Names = Annotated[list[str], BeforeValidator(_listed)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]
Location = Annotated[Path, BeforeValidator(lambda path: Path(str(path)).expanduser())]


class TrainConfig(BaseModel):
    """docs/configuration.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    model: str = DEFAULT_MODEL
    tokenizer: str | None = None
    vqgan: Location | None = None
    image_size: PositiveInt | None = None
    bin_span: PositiveInt | None = None
    code_image_size: PositiveInt | None = None
    bpe_size: Annotated[int, Field(ge=260)] | None = None
    bins: Annotated[int, Field(ge=2, le=10_000)] | None = None
    output: Location = Path("runs/run")

    data: Location | None = None
    image_root: Location | None = None
    instructions: Location | None = None
    text_data: Location | None = None
    mixture: Literal["multimodal", "text", "mixed", "sequential"] = "multimodal"
    tasks: Names | None = None
    exclude_tasks: Names = []
    groups: Names | None = None
    clusters: Annotated[list[Annotated[int, Field(ge=1, le=5)]], BeforeValidator(_listed)] | None = None
    max_rows_per_task: PositiveInt | None = None
    max_rows_per_text_task: PositiveInt | None = None
    weights: dict[str, PositiveFloat] = {}
    templates_per_task: PositiveInt | None = None
    prompt_mode: PromptMode | None = None
    missing_image: MissingImage | None = None
    shuffle_options: bool = True
    max_prompt_tokens: Annotated[int, Field(ge=8, le=1024)] = 1024

    steps: PositiveInt | None = None
    epochs: PositiveFloat = 3
    text_steps: PositiveInt | None = None
    text_epochs: PositiveFloat | None = None
    batch_size: PositiveInt = 64
    lr: Amount = 1e-5
    warmup: Fraction = 0.06
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    betas: Annotated[tuple[Fraction, Fraction], BeforeValidator(_listed)] = (0.9, 0.999)
    eps: PositiveFloat = 1e-8
    weight_decay: Amount = 0.01
    clip_norm: Amount = 1.0
    dropout: Fraction = 0.1
    label_smoothing: Fraction = 0.1
    batchnorm: BatchNormMode = "frozen"
    freeze_resnet: bool = False
    lora_rank: Annotated[int, Field(ge=0)] = 0
    lora_alpha: PositiveFloat | None = None
    precision: TrainingPrecision = "auto"
    fp8: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    micro_batch: PositiveInt | Literal["auto"] | None = None
    activation_checkpointing: bool = False
    cuda_graphs: bool = True
    kernels: Mode = "auto"
    decoder: DecoderName = "auto"

    valid_data: Location | None = None
    valid_fraction: Fraction = 0
    valid_rows_per_task: Annotated[int, Field(ge=0)] | None = None
    eval_every: PositiveInt | None = None
    log_every: PositiveInt = 10
    save_every: PositiveInt | None = None
    save_minutes: PositiveFloat = 15
    keep_checkpoints: PositiveInt = 2
    allow_changes: bool = False

    @property
    def lora_scale(self) -> float:
        if not self.lora_rank:
            return 0.0
        alpha = self.lora_alpha or 2 * self.lora_rank
        return alpha / self.lora_rank


# These change how a run is carried out or watched, and not what it learns. The data is compared by its content.
FREE_ON_RESUME = frozenset({
    "output", "data", "text_data", "image_root", "instructions", "micro_batch", "activation_checkpointing",
    "cuda_graphs", "kernels", "decoder", "valid_data", "valid_rows_per_task", "eval_every", "log_every", "save_every",
    "save_minutes", "keep_checkpoints", "allow_changes",
})  # fmt: skip
# What other trainers call some of our keys, for the hint after an unknown one.
_KNOWN_ELSEWHERE = {
    "learning_rate": "lr",
    "num_train_epochs": "epochs",
    "max_grad_norm": "clip_norm",
    "per_device_train_batch_size": "micro_batch",
    "gradient_checkpointing": "activation_checkpointing",
    "model_name_or_path": "model",
}
_EITHER_OR = (("steps", "epochs"), ("text_steps", "text_epochs"), ("valid_data", "valid_fraction"))


def find_config(name: str, suffix: str) -> Path:
    """A path, or the bare name of a file that comes with the package."""
    shipped = [CONFIGS / name, CONFIGS / f"{name}{suffix}"] if Path(name).name == name else []
    for path in (Path(name).expanduser(), *shipped):
        if path.is_file():
            return path
    known = ", ".join(sorted(path.name for path in CONFIGS.glob(f"*{suffix}")))
    raise UserError(f"{name}: no such file, and not one of {known}")


def _parse_value(text: str) -> Any:
    """A plain value stays text until its key's type is known, so output=1e5 remains a name."""
    if text.startswith(("[", "{")):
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
        try:
            value = _parse_value(text)
        except yaml.YAMLError:
            raise UserError(f"{override}: not a valid list or mapping") from None
        key, _, entry = dotted_key.partition(".")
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
        if isinstance(value, bool) and TrainConfig.model_fields[key].annotation is not bool:
            raise UserError(f"{places[key]}: {key} is {value}, and it is not a switch")
    try:
        return TrainConfig(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0])
        cause = fault["msg"].replace("Input should", "it should")
        raise UserError(f"{places[key]}: {key} is {brief(values[key])}, and {cause}") from None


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


def read_config(recipe: str | None, overrides: Mapping[str, Any]) -> TrainConfig:
    values, places = _read_recipe(recipe) if recipe else ({}, {})
    for key in _displaced_keys(values, places, overrides):
        values.pop(key, None)
    for key, value in overrides.items():
        if value is None and key in TrainConfig.model_fields:  # Back to the default.
            values.pop(key, None)
        else:
            values[key] = _overriding(values.get(key), value)
            places[key] = "command line"
    return checked_config(values, places)


def config_to_yaml(config: TrainConfig, without: set[str]) -> str:
    """Every key, as a recipe that gives this run again."""
    unused = {second for first, second in _EITHER_OR if getattr(config, first)}
    return yaml.safe_dump(config.model_dump(mode="json", exclude=unused | without), sort_keys=False, allow_unicode=True)
