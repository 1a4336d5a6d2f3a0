"""The training keys that a model family acts on. The loop acts on the others."""

from pathlib import Path
from typing import Any, Literal, Protocol

from mi_fast.runtime.choices import DecoderName, TrainingPrecision

SCRATCH_ONLY = ("bpe_size", "bins")  # A model that exists has fixed these.
# Not every family has a use for these. Each says which it acts on, and the others are refused.
FAMILY_KEYS = frozenset({
    "tokenizer", "vqgan", "image_size", "bin_span", "code_image_size", "bpe_size", "bins", "missing_image", "decoder",
    "max_prompt_tokens", "batchnorm", "freeze_resnet", "fp8", "box_convention", "processor", "freeze_vision",
    "feature_cache_gb",
})  # fmt: skip

PromptMode = Literal["instruction", "task_name"]
MissingImage = Literal["black", "omit"]
BatchNormMode = Literal["frozen", "live"]


class TraineeKeys(Protocol):
    """Part of `TrainConfig`, which has the defaults, the checks and the descriptions."""

    model: str
    revision: str | None
    output: Path
    tokenizer: str | None
    vqgan: Path | None
    image_size: int | None
    bin_span: int | None
    code_image_size: int | None
    bpe_size: int | None
    bins: int | None
    processor: dict[str, Any] | None

    templates_per_task: int | None
    prompt_mode: PromptMode | None
    missing_image: MissingImage | None
    box_convention: str | None
    shuffle_options: bool
    max_prompt_tokens: int
    decoder: DecoderName

    dropout: float
    label_smoothing: float
    batchnorm: BatchNormMode
    freeze_resnet: bool
    freeze_vision: bool | None
    feature_cache_gb: float | None
    activation_checkpointing: bool
    lora_rank: int
    precision: TrainingPrecision
    fp8: bool
    seed: int

    @property
    def lora_scale(self) -> float: ...
