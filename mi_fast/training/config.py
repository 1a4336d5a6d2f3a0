"""Training keys. The defaults are here, a recipe states what differs, and the command line overrides both."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from mi_fast import DEFAULT_MODEL
from mi_fast.runtime.errors import UserError, brief, suggestion
from mi_fast.runtime.files import read_yaml

CONFIGS = Path(__file__).parents[1] / "configs"
CONFIG_FILE = "config.yaml"  # In a run folder.


def _listed(value: Any) -> Any:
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
    prompt_mode: Literal["instruction", "task_name"] | None = None
    missing_image: Literal["black", "omit"] | None = None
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
    batchnorm: Literal["frozen", "live"] = "frozen"
    freeze_resnet: bool = False
    lora_rank: Annotated[int, Field(ge=0)] = 0
    lora_alpha: PositiveFloat | None = None
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    fp8: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    micro_batch: PositiveInt | Literal["auto"] | None = None
    activation_checkpointing: bool = False
    cuda_graphs: bool = True
    kernels: Literal["auto", "triton", "reference"] = "auto"
    decoder: Literal["auto", "dali", "pillow"] = "auto"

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
        return (self.lora_alpha or 2 * self.lora_rank) / self.lora_rank if self.lora_rank else 0.0


# These change how a run is carried out or watched, and not what it learns. The data is compared by its content.
FREE_ON_RESUME = frozenset({
    "output", "data", "text_data", "image_root", "instructions", "micro_batch", "activation_checkpointing",
    "cuda_graphs", "kernels", "decoder", "valid_data", "valid_rows_per_task", "eval_every", "log_every", "save_every",
    "save_minutes", "keep_checkpoints", "allow_changes",
})  # fmt: skip
_KNOWN_ELSEWHERE = {
    "learning_rate": "lr",
    "num_train_epochs": "epochs",
    "max_grad_norm": "clip_norm",
    "per_device_train_batch_size": "micro_batch",
    "gradient_checkpointing": "activation_checkpointing",
    "model_name_or_path": "model",
}
SCRATCH_ONLY = ("bpe_size", "bins")
_EITHER_OR = (("steps", "epochs"), ("text_steps", "text_epochs"), ("valid_data", "valid_fraction"))


def find_config(name: str, suffix: str) -> Path:
    """A path, or the bare name of a file that comes with the package."""
    shipped = [CONFIGS / name, CONFIGS / f"{name}{suffix}"] if Path(name).name == name else []
    for path in (Path(name).expanduser(), *shipped):
        if path.is_file():
            return path
    known = ", ".join(sorted(path.name for path in CONFIGS.glob(f"*{suffix}")))
    raise UserError(f"{name}: no such file, and not one of {known}")


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not text:
            raise UserError(f"{override}: expected key=value")
        try:
            # Plain values stay text until their key's type is known, so output=1e5 remains a name.
            value = yaml.safe_load(text) if text[0] in "[{" else None if text.lower() in ("null", "none") else text
        except yaml.YAMLError:
            raise UserError(f"{override}: not a valid list or mapping") from None
        key, _, entry = key.partition(".")
        earlier = values.get(key)
        values[key] = (earlier if isinstance(earlier, dict) else {}) | {entry: value} if entry else value
    return values


def checked_config(values: Mapping[str, Any], places: Mapping[str, str]) -> TrainConfig:
    """`places` says where each key was written."""
    for key, value in values.items():
        if key not in TrainConfig.model_fields:
            hint = suggestion(_KNOWN_ELSEWHERE.get(key, key), TrainConfig.model_fields, 0.6)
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


def read_config(recipe: str | None, overrides: Mapping[str, Any]) -> TrainConfig:
    values: dict[str, Any] = {}
    places: dict[str, str] = {}
    if recipe:
        path = find_config(recipe, ".yaml")
        values, places = read_yaml(path)
        values = {"output": Path("runs") / path.stem} | {
            key: value for key, value in values.items() if value is not None
        }
    for pair in _EITHER_OR:
        if all(overrides.get(key) for key in pair):
            raise UserError(f"command line: give {' or '.join(pair)}, not both")
        if any(overrides.get(key) for key in pair):
            values = {key: value for key, value in values.items() if key not in pair}
        elif all(values.get(key) for key in pair):
            raise UserError(f"{places[pair[1]]}: give {' or '.join(pair)}, not both")
    if "model" in overrides and not str(overrides["model"]).startswith("scratch:"):
        values = {key: value for key, value in values.items() if key not in SCRATCH_ONLY}
    for key, value in overrides.items():
        both_are_mappings = isinstance(value, dict) and isinstance(values.get(key), dict)
        values[key], places[key] = values[key] | value if both_are_mappings else value, "command line"
    known_and_null = [key for key, value in values.items() if value is None and key in TrainConfig.model_fields]
    return checked_config({key: value for key, value in values.items() if key not in known_and_null}, places)


def config_to_yaml(config: TrainConfig, without: set[str]) -> str:
    """Every key, as a recipe that gives this run again."""
    unused = {second for first, second in _EITHER_OR if getattr(config, first)}
    return yaml.safe_dump(config.model_dump(mode="json", exclude=unused | without), sort_keys=False, allow_unicode=True)
