"""OFA behind the interface that the training loop knows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.sampling import Mixture
from mi_fast.data.training_rows import TrainingRows
from mi_fast.kernels.cases import Case
from mi_fast.models.answerer import Answerer
from mi_fast.models.ofa.batches.batch import Batch
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.folder import write_folder
from mi_fast.models.ofa.checkpoints.layouts import from_fairseq, to_fairseq
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.models.ofa.network.lora import merge_adapters
from mi_fast.models.ofa.network.ofa import OFA
from mi_fast.models.ofa.network.op_cases import training_cases
from mi_fast.models.ofa.training.loading import make_loader
from mi_fast.models.ofa.training.model import calibrate, make_model, prepare_partitioning
from mi_fast.models.ofa.training.planner import OFAPlanner
from mi_fast.models.trainee import NamedTensors, Placement, StepData, Trainee
from mi_fast.models.training_keys import TraineeKeys


class OFATrainee(Trainee):
    """`is_new` says that the weights have just been drawn, and have no BatchNorm statistics yet."""

    def __init__(
        self, bundle: Bundle, keys: TraineeKeys, rows: TrainingRows, placement: Placement, *, is_new: bool = False
    ) -> None:
        self._bundle = bundle
        self._keys = keys
        self._rows = rows
        self._device = placement.ranks.device
        self._is_new = is_new
        self._embedding_rows = 0  # Known once the model is built.
        bundle.say_settings(keys.model)
        if is_new:
            bundle.bin_grid.check_covers_picture()
        self.loader = make_loader(bundle, keys, rows, placement)
        self.planner = OFAPlanner(self.loader, bundle.settings.architecture)

    @property
    def decoder(self) -> PillowDecoder | None:
        return self.loader.decoder

    @decoder.setter
    def decoder(self, decoder: PillowDecoder | None) -> None:
        assert decoder is not None
        self.loader.decoder = decoder

    def step_data(self, mixture: Mixture, positions: range) -> StepData:
        return self.loader.step(mixture, positions)

    def filler(self) -> Batch:
        return self.loader.synthetic()

    def build(self) -> OFA:
        model = make_model(self._bundle, self._keys)
        if self._is_new:
            calibrate(model, self._rows, self.loader.decoder)
        self._embedding_rows = len(model.embed_tokens)
        self._bundle = replace(self._bundle, weights={})  # Or the first weights would stay in memory all run long.
        return model

    def loss(self, model: Callable[..., Any], batch: Batch) -> Tensor:
        return model(batch, self._keys.label_smoothing)

    def write(self, weights: NamedTensors, folder: Path, *, is_final: bool) -> None:
        if is_final:
            write_folder(self._merged(weights), folder)
        else:
            write_folder(replace(self._bundle, weights=self.to_stored(weights)), folder, self._keys.lora_scale)

    def answerer(self, weights: NamedTensors) -> tuple[Answerer, str]:
        bundle = self._merged(weights)
        predictor = Predictor(bundle, self._device, self._keys.precision, self._keys.decoder)
        return predictor, bundle.fingerprint()

    def _merged(self, weights: NamedTensors) -> Bundle:
        """With any adapters added into their matrices."""
        return replace(self._bundle, weights=merge_adapters(self.to_stored(weights), self._keys.lora_scale))

    def place(self, model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        cast(OFA, model).cast(device, dtype)

    def prepare_partitioning(self, model: nn.Module, declare: Callable[[nn.Module, Tensor], None]) -> None:
        prepare_partitioning(cast(OFA, model), declare)

    def kernel_cases(self) -> Sequence[Case]:
        return training_cases(self._bundle.settings, self._bundle.vocabulary.size, self._device)

    def to_stored(self, tensors: Mapping[str, Tensor]) -> NamedTensors:
        return to_fairseq(tensors, self._bundle.vocabulary.size)

    def from_stored(self, tensors: Mapping[str, Tensor], names: Iterable[str]) -> NamedTensors:
        return from_fairseq(tensors, names, self._embedding_rows)
