"""LoRA through peft. A checkpoint holds the adapters alone, as a folder that peft reads."""

from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

from mi_fast.models.training_keys import TraineeKeys
from mi_fast.models.transformers.training.files import ADAPTER_WEIGHTS_FILE
from mi_fast.runtime.errors import located
from mi_fast.runtime.tensor_files import check_tensors, read_tensors, write_tensors


class Base(NamedTuple):
    """The model that adapters change."""

    name: str  # On the hub, or an absolute path.
    commit: str | None
    fingerprint: str  # Reading the adapters refuses a base that has changed since.


def _stored_name(name: str) -> str:
    """What peft's files call that parameter of the model."""
    return "base_model.model." + name.replace(".default.", ".")


def add_adapters(model: Any, adapted: nn.Module, keys: TraineeKeys) -> LoraConfig:
    """To every linear layer in `adapted` but the output's. All else is frozen."""
    layers = {layer for layer in adapted.modules() if type(layer) is nn.Linear} - {model.get_output_embeddings()}
    # Attention pooling hands its projection's weight to a function, which would pass the adapter by.
    layers -= {part.out_proj for part in adapted.modules() if isinstance(part, nn.MultiheadAttention)}
    config = LoraConfig(
        r=keys.lora_rank,
        lora_alpha=keys.lora_scale * keys.lora_rank,
        lora_dropout=keys.dropout,
        target_modules=[name for name, layer in model.named_modules() if layer in layers],
    )
    torch.manual_seed(keys.seed)
    return get_peft_model(model, config).peft_config["default"]


def load_adapters(model: nn.Module, checkpoint: Path) -> None:
    path = checkpoint / ADAPTER_WEIGHTS_FILE
    stored = read_tensors(path)
    trained = {_stored_name(name): weight for name, weight in model.named_parameters() if weight.requires_grad}
    with located(path):
        check_tensors(stored, trained)
    for name, weight in trained.items():
        weight.data.copy_(stored[name])


def write_adapters(weights: Mapping[str, Tensor], config: LoraConfig, base: Base, folder: Path) -> None:
    stored = copy(config)
    stored.base_model_name_or_path = base.name
    stored.revision = base.commit
    stored.inference_mode = True
    stored.target_modules = sorted(config.target_modules)  # A set's order would differ from process to process.
    stored.save_pretrained(folder)
    write_tensors({_stored_name(name): weight for name, weight in weights.items()}, folder / ADAPTER_WEIGHTS_FILE)
