"""Every training key, with its type, default and meaning. `train --help` prints them from here, a class a section."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt

from mi_fast.data.row_settings import parse_columns
from mi_fast.kernels.modes import Mode
from mi_fast.models.families import DEFAULT_MODEL
from mi_fast.models.training_keys import BatchNormMode, MissingImage, PromptMode
from mi_fast.runtime.choices import DecoderName, TrainingPrecision

SHOWN_DEFAULT = "shown_default"
_MODELS_OWN = "the model's"
_LESS_FOR_CHAT = "0.1; 0 for a transformers model"


def _listed(value: Any) -> Any:
    """A list may be written with commas alone, and a list of one number as that number."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int | float) else value


Names = Annotated[list[str], BeforeValidator(_listed)]
Count = Annotated[int, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]
Location = Annotated[Path, BeforeValidator(lambda path: Path(str(path)).expanduser())]
Clusters = Annotated[list[Annotated[int, Field(ge=1, le=5)]], BeforeValidator(_listed)]
Columns = Annotated[dict[str, str] | None, BeforeValidator(lambda given: parse_columns(given) or None)]
Trackers = Annotated[list[Literal["wandb", "mlflow"]], BeforeValidator(_listed)]


def _key(default: Any, meaning: str, shown: str | None = None) -> Any:
    """`shown` says what the default amounts to, where its value alone would not."""
    return Field(default, description=meaning, json_schema_extra={SHOWN_DEFAULT: shown})


class Section(BaseModel):
    """Its docstring is its heading."""

    model_config = ConfigDict(defer_build=True)  # Only `TrainConfig`, which joins them, ever checks values.


class ModelKeys(Section):
    """Model"""

    model: str = _key(
        DEFAULT_MODEL, "A hub name, a model folder, a fairseq .pt, a run, RUN:best, or scratch:<size> for a new OFA."
    )
    revision: str | None = _key(None, "A hub model's commit, tag or branch. The run records the commit.", "main")
    tokenizer: str | None = _key(None, "For a fairseq file or scratch:, a hub name or folder.")
    vqgan: Location | None = _key(None, "A taming-transformers checkpoint, for rows with image codes.", _MODELS_OWN)
    image_size: PositiveInt | None = _key(None, "The side that pictures are resized to.", _MODELS_OWN)
    bin_span: PositiveInt | None = _key(None, "The pixels that OFA's location bins cover.", _MODELS_OWN)
    code_image_size: PositiveInt | None = _key(None, "The side of a picture that becomes codes.", _MODELS_OWN)
    bpe_size: Annotated[int, Field(ge=260)] | None = _key(None, "From scratch only: the text vocabulary.", "8000")
    bins: Annotated[int, Field(ge=2, le=10_000)] | None = _key(None, "From scratch only: location bins.", "1000")
    output: Location = _key(Path("runs/run"), "The run folder. With a recipe, the default is runs/<recipe>.")


class DataKeys(Section):
    """Data"""

    data: Location | None = _key(None, "A file of rows, or a folder of them. With no recipe either, the demo runs.")
    image_root: Location | None = _key(None, "Image paths are relative to this.", "each file's folder")
    instructions: Location | None = _key(None, "A YAML file from task name to its templates.")
    instruction: str | None = _key(None, "The template of every row that has no wording.")
    columns: Columns = _key(None, "Which column holds each key of a row: columns=image=img,target=label.")
    text_data: Location | None = _key(None, "Where the text rows are.", "data")
    mixture: Literal["multimodal", "text", "mixed", "sequential"] = _key(
        "multimodal",
        "text trains on the split text_train, mixed on both shuffled together, sequential on the text and then "
        "the rest.",
    )
    tasks: Names | None = _key(None, "Only these, by name. It narrows the text tasks only if it names one.", "all")
    exclude_tasks: Names = _key([], "Tasks to leave out.")
    groups: Names | None = _key(None, "Only these groups of the built-in tasks.", "all")
    clusters: Clusters | None = _key(None, "Only these clusters of the built-in tasks, from 1 to 5.", "all")
    max_rows_per_task: PositiveInt | None = _key(None, "A seeded, uniform sample of each task.", "all")
    max_rows_per_text_task: PositiveInt | None = _key(None, "The same for the text tasks.", "all")
    weights: dict[str, PositiveFloat] = _key(
        {}, "Uses of each row in an epoch, by task, by group, or for text: weights.VQA=2.", "1 each"
    )
    templates_per_task: PositiveInt | None = _key(None, "Train on a task's first few instructions only.", "all")
    prompt_mode: PromptMode | None = _key(
        None, "instruction, or task_name to replace each instruction with its task's name.", _MODELS_OWN
    )
    missing_image: MissingImage | None = _key(
        None, "What OFA sees for a row without a picture: black, or omit, which is far cheaper.", _MODELS_OWN
    )
    box_convention: str | None = _key(None, "How a transformers model reads and writes boxes.", _MODELS_OWN)
    processor: dict[str, Any] | None = _key(
        None, "Settings of a transformers model's image processor: processor.do_image_splitting=false.", _MODELS_OWN
    )
    shuffle_options: bool = _key(True, "A new order of the options each time a row is used.")
    max_prompt_tokens: Annotated[int, Field(ge=8, le=1024)] = _key(1024, "OFA's longer prompts are cut.")


class OptimisationKeys(Section):
    """Optimisation"""

    steps: PositiveInt | None = _key(None, "The length of the run, in place of epochs.")
    epochs: PositiveFloat = _key(3, "Passes over the rows.")
    text_steps: PositiveInt | None = _key(
        None, "The first stage of sequential. The second starts a new optimizer and schedule.", "steps"
    )
    text_epochs: PositiveFloat | None = _key(None, "The same, in place of text_steps.", "epochs")
    batch_size: PositiveInt = _key(64, "Rows a step, over all ranks. The loss is the mean over their target tokens.")
    lr: Amount = _key(1e-5, "The peak learning rate.", "1e-05; 0.0002 for a transformers model with lora_rank")
    warmup: Fraction = _key(0.06, "The share of steps that warm up.")
    schedule: Literal["linear", "cosine", "constant"] = _key("linear", "After that: linear, cosine or constant.")
    betas: Annotated[tuple[Fraction, Fraction], BeforeValidator(_listed)] = _key((0.9, 0.999), "AdamW's.")
    eps: PositiveFloat = _key(1e-8, "AdamW's.")
    weight_decay: Amount = _key(0.01, "AdamW's. Vectors are not decayed.")
    clip_norm: Amount = _key(1.0, "The gradient's largest norm; 0 turns clipping off.")
    dropout: Fraction = _key(
        0.1,
        "The share of activations that are dropped. Of a transformers model, only the adapters' inputs.",
        _LESS_FOR_CHAT,
    )
    label_smoothing: Fraction = _key(
        0.1, "The share of a target's probability that goes to other tokens.", _LESS_FOR_CHAT
    )
    batchnorm: BatchNormMode = _key(
        "frozen",
        "The ResNet's statistics; from scratch they are calibrated first. live rules out CUDA graphs and shared "
        "images, and makes results depend on micro_batch and ranks.",
    )
    freeze_resnet: bool = _key(False, "Leave OFA's ResNet as it is.")
    freeze_vision: bool | None = _key(
        None, "Leave a transformers model's vision tower and projector as they are, and run them once a photo.", "true"
    )
    lora_rank: Count = _key(0, "Above 0, freeze the model and train adapters of this rank. model/ has them merged in.")
    lora_alpha: PositiveFloat | None = _key(None, "Adapters are scaled by this over their rank.", "twice the rank")
    precision: TrainingPrecision = _key(
        "auto", "By the device; or fp32, bf16, fp16. Master weights and sums of micro-batches are fp32."
    )
    fp8: bool = _key(False, "FP8 products in OFA's encoder. Needs sm_89 or later; a CPU emulates the rounding.")
    seed: Annotated[int, Field(ge=0, lt=2**63)] = _key(0, "Seeds every random choice.")


class ExecutionKeys(Section):
    """Execution"""

    micro_batch: PositiveInt | Literal["auto"] | None = _key(
        None,
        "The most rows in a pass. On a GPU a pass holds fewer where memory is short, and auto sets no other limit.",
        "32 on a GPU, 8 on a CPU",
    )
    activation_checkpointing: bool = _key(False, "Compute each layer twice to save memory. It rules out CUDA graphs.")
    feature_cache_gb: Amount | None = _key(
        None, "Disk space in the run's folder for a frozen vision tower's features, while it lasts; 0 keeps none.", "50"
    )
    cuda_graphs: bool = _key(True, "Replay passes on a GPU, under ZeRO 0 to 2, if a replay passes its check.")
    kernels: Mode = _key("auto", "On a GPU, the fastest that passes its check; or triton, reference.")
    decoder: DecoderName = _key(
        "auto", "What decodes images: DALI on a GPU where it is installed and passes its check; or dali, pillow."
    )


class WatchingKeys(Section):
    """Validation, logs and checkpoints"""

    valid_data: Location | None = _key(None, "The rows to validate on.", "the valid split")
    valid_fraction: Fraction = _key(0, "Hold out this share of the pictures, in place of valid_data.")
    valid_rows_per_task: Count | None = _key(None, "Validate on so many; 0 turns validation off.", "all")
    eval_every: PositiveInt | None = _key(
        None, "Steps between validations, each of which also saves a checkpoint.", "at the end only"
    )
    patience: PositiveInt | None = _key(
        None, "Stop early after so many validations in a row that do not beat the best. Needs eval_every.", "never"
    )
    log_to: Trackers = _key(
        [],
        "Also send the keys and metrics to wandb, mlflow or both, each with its extra. Their own variables, such as "
        "WANDB_MODE and MLFLOW_TRACKING_URI, say where.",
    )
    log_every: PositiveInt = _key(10, "Steps between lines of metrics, and of the loss in a log.")
    save_every: PositiveInt | None = _key(None, "Steps between checkpoints, in place of save_minutes.")
    save_minutes: PositiveFloat = _key(15, "Minutes between checkpoints.")
    keep_checkpoints: PositiveInt = _key(2, "The newest ones. The best on validation is kept too, as RUN:best.")
    allow_changes: bool = _key(False, "Resume although settings or data differ, such as to add epochs.")


SECTIONS: tuple[type[Section], ...] = (ModelKeys, DataKeys, OptimisationKeys, ExecutionKeys, WatchingKeys)
