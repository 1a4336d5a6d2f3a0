"""The two ways to tune a model, and how each turns the trained tensors into a model or a checkpoint again."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mi_fast.models.training_keys import TraineeKeys
from mi_fast.models.transformers import reading
from mi_fast.models.transformers.settings import Settings
from mi_fast.models.transformers.training.adapters import Base, add_adapters, load_adapters, write_adapters
from mi_fast.models.transformers.training.export import write_weights
from mi_fast.models.transformers.training.network import language_parts
from mi_fast.runtime.devices import DTYPES


class Weights(ABC):
    """`trained` holds the trained parameters in fp32 on the CPU, by their names in `model`."""

    model: Any  # Exactly what is to be trained has `requires_grad`.
    base_fingerprint: str | None = None  # Of the model that a checkpoint needs beside itself.

    @abstractmethod
    def tuned_model(self, trained: Mapping[str, Tensor]) -> Any:
        """A new, plain model in fp32 on the CPU."""

    @abstractmethod
    def write_checkpoint(self, trained: Mapping[str, Tensor], folder: Path) -> None: ...


def _copy_with(model: nn.Module, weights: Mapping[str, Tensor]) -> Any:
    """A copy of the modules, whose parameters are those very tensors. Tied ones stay tied."""
    in_place_of = {
        id(parameter): nn.Parameter(weights[name], requires_grad=False) for name, parameter in model.named_parameters()
    }
    return deepcopy(model, memo=in_place_of)


class FullWeights(Weights):
    def __init__(self, folder: Path, keys: TraineeKeys) -> None:
        self.model = reading.read_model(folder, torch.float32)
        self.model.requires_grad_(not keys.freeze_vision)
        language_parts(self.model).requires_grad_(True)
        # Made now, before the model is rounded, moved and given DeepSpeed's hooks.
        frozen = {
            name: torch.empty(0) if weight.requires_grad else weight.data
            for name, weight in self.model.named_parameters()
        }
        self._untrained_part = _copy_with(self.model, frozen)

    def tuned_model(self, trained: Mapping[str, Tensor]) -> Any:
        frozen = {name: weight.data for name, weight in self._untrained_part.named_parameters()}
        return _copy_with(self._untrained_part, {**frozen, **trained})

    def write_checkpoint(self, trained: Mapping[str, Tensor], folder: Path) -> None:
        write_weights(self.tuned_model(trained), folder)


class AdapterWeights(Weights):
    """The frozen weights are held only in the run's precision. Merging reads them again, whole."""

    def __init__(self, folder: Path, base: Base, keys: TraineeKeys, checkpoint: Path | None) -> None:
        self.model = reading.read_model(folder, DTYPES[keys.precision])
        self._base = base
        self.base_fingerprint = base.fingerprint
        adapted = language_parts(self.model) if keys.freeze_vision else self.model
        self._config = add_adapters(self.model, adapted, keys)
        if checkpoint:
            load_adapters(self.model, checkpoint)

    def tuned_model(self, trained: Mapping[str, Tensor]) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            self.write_checkpoint(trained, Path(folder))
            Settings(base_fingerprint=self.base_fingerprint).write(Path(folder))
            return reading.read_model(Path(folder), torch.float32)

    def write_checkpoint(self, trained: Mapping[str, Tensor], folder: Path) -> None:
        write_adapters(trained, self._config, self._base, folder)
