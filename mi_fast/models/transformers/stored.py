"""A transformers model that has been found for answering. Its weights are read once the precision is known."""

from typing import Any

import torch

from mi_fast.models.families import Compute, ModelChoice, StoredModel
from mi_fast.models.transformers import reading, sources
from mi_fast.models.transformers.answering.answerer import TransformersAnswerer
from mi_fast.models.transformers.settings import Settings
from mi_fast.runtime import hub
from mi_fast.runtime.devices import activation_dtype, explaining_memory, resolve_precision


class StoredTransformer(StoredModel):
    def __init__(self, choice: ModelChoice) -> None:
        self._choice = choice
        # Whatever can be refused is refused before the weights are fetched.
        reading.check_kind(choice.name, choice.revision)
        folder = sources.find_processor(choice.name, choice.revision)
        self._settings = Settings.read(folder).overridden(
            box_convention=choice.box_convention, image_size=choice.image_size, processor=choice.processor
        )
        self._inputs = reading.read_inputs(folder, self._settings)
        self._folder = sources.find_model(choice.name, choice.revision)

    def identity(self) -> dict[str, Any]:
        identity = {"name": self._choice.name, "fingerprint": sources.folder_fingerprint(self._folder)}
        commit = hub.commit_of(self._choice.name, self._choice.revision)
        return identity | ({"commit": commit} if commit else {})

    def answerer(self, device: torch.device, compute: Compute) -> TransformersAnswerer:
        precision = resolve_precision(compute.precision, device)
        with explaining_memory(f"the model does not fit on {device} in {precision}"):
            model = reading.read_model(self._folder, activation_dtype(precision)).to(device)
        return TransformersAnswerer(
            model, self._inputs, self._settings, precision, batch_size=compute.batch_size, sharing=compute.sharing
        )
