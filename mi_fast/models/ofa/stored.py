"""An OFA model that has been read for answering."""

from typing import Any

import torch

from mi_fast.models.families import Compute, ModelChoice, StoredModel
from mi_fast.models.ofa.checkpoints.identity import source_fingerprint
from mi_fast.models.ofa.checkpoints.sources import read_chosen
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.runtime.hub import commit_of


class StoredOFA(StoredModel):
    def __init__(self, choice: ModelChoice) -> None:
        self._choice = choice
        self._bundle = read_chosen(choice)
        self._bundle.say_settings(choice.name)

    def identity(self) -> dict[str, Any]:
        """`tokenizer` and `vqgan` are None unless the user has put them in place of the model's own."""
        choice = self._choice
        commit = commit_of(choice.name, choice.revision)
        return {
            "name": choice.name,
            "fingerprint": self._bundle.fingerprint(),
            "tokenizer": source_fingerprint(choice.tokenizer) or choice.tokenizer,
            "vqgan": source_fingerprint(choice.vqgan),
            **({"commit": commit} if commit else {}),
        }

    def answerer(self, device: torch.device, compute: Compute) -> Predictor:
        return Predictor(
            self._bundle,
            device,
            precision=compute.precision,
            decoder=compute.decoder,
            batch_size=compute.batch_size,
            cuda_graphs=compute.cuda_graphs,
        )
