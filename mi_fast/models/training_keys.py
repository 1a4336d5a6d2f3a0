"""The training keys that a model family acts on. The loop acts on the others."""

from pathlib import Path
from typing import Literal, Protocol

from mi_fast.runtime.choices import DecoderName, TrainingPrecision

SCRATCH_ONLY = ("bpe_size", "bins")  # A model that exists has fixed these.

PromptMode = Literal["instruction", "task_name"]
MissingImage = Literal["black", "omit"]
BatchNormMode = Literal["frozen", "live"]


class TraineeKeys(Protocol):
    """Part of `TrainConfig`, which has the defaults and the checks. docs/configuration.md describes each key."""

    model: str
    tokenizer: str | None
    vqgan: Path | None
    image_size: int | None
    bin_span: int | None
    code_image_size: int | None
    bpe_size: int | None
    bins: int | None

    templates_per_task: int | None
    prompt_mode: PromptMode | None
    missing_image: MissingImage | None
    shuffle_options: bool
    max_prompt_tokens: int
    decoder: DecoderName

    dropout: float
    label_smoothing: float
    batchnorm: BatchNormMode
    freeze_resnet: bool
    activation_checkpointing: bool
    lora_rank: int
    precision: TrainingPrecision
    fp8: bool
    seed: int

    @property
    def lora_scale(self) -> float: ...
