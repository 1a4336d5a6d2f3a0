"""A transformers model behind the interface that the training loop knows."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mi_fast.data.sampling import Mixture
from mi_fast.data.training_rows import TrainingRows
from mi_fast.data.wording_draw import drawn_wording
from mi_fast.models.answerer import Answerer, Wording
from mi_fast.models.chat.codec import ChatCodec
from mi_fast.models.trainee import NamedTensors, Placement, StepData, Trainee
from mi_fast.models.training_keys import TraineeKeys
from mi_fast.models.transformers import reading
from mi_fast.models.transformers.answering.answerer import TransformersAnswerer
from mi_fast.models.transformers.answering.layers import ready_frozen_tower
from mi_fast.models.transformers.features import takes_features
from mi_fast.models.transformers.inputs import Inputs
from mi_fast.models.transformers.settings import Settings
from mi_fast.models.transformers.training.cpu_attention import use_plain_attention
from mi_fast.models.transformers.training.cutting import Cutter, Pass
from mi_fast.models.transformers.training.dealing import own_share
from mi_fast.models.transformers.training.encoding import Encoder, Framed
from mi_fast.models.transformers.training.examples import NO_LABEL, Batch, Example
from mi_fast.models.transformers.training.export import write_processor, write_weights
from mi_fast.models.transformers.training.feature_cache import FeatureCache
from mi_fast.models.transformers.training.network import Network, to_device
from mi_fast.models.transformers.training.packing import Packer
from mi_fast.models.transformers.training.proof import Proof
from mi_fast.models.transformers.training.weights import Weights
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import DTYPES
from mi_fast.runtime.errors import UnusableRow, UserError
from mi_fast.runtime.graphs import CAPTURE_LOCK

# Longer passes are no faster for each token. A GPU that cannot hold this many lowers it at the first failure.
_MOST_TOKENS = {"cpu": 2048, "cuda": 16_384}


def _window(text_config: Any) -> int | None:
    windows = [getattr(text_config, key, None) for key in ("sliding_window", "attention_chunk_size")]
    return min(filter(None, windows), default=None)


class TransformersTrainee(Trainee):
    """The weights are read by `build`, and rows can be encoded once `place` has put them on the device."""

    def __init__(
        self,
        read_weights: Callable[[], Weights],
        inputs: Inputs,
        settings: Settings,
        keys: TraineeKeys,
        rows: TrainingRows,
        placement: Placement,
    ) -> None:
        self._read_weights = read_weights
        self._inputs = inputs
        self._settings = settings
        self._keys = keys
        self._dataset = rows.dataset
        self._placement = placement
        self._device = placement.ranks.device

    def build(self) -> Network:
        self._weights = self._read_weights()
        model = self._weights.model
        # Otherwise the picture's inputs depend on the text, or the model has no way to be handed features.
        self._takes_features = takes_features(model) and self._inputs.frames_are_exact
        if self._placement.is_partitioned and not self._takes_features:
            raise UserError("this model cannot encode a picture apart from the text, as ZeRO-3 needs; use ZeRO-2")
        if self._keys.activation_checkpointing:
            if not model.supports_gradient_checkpointing:
                raise UserError("activation_checkpointing is not offered by this model's code in transformers")
            model.activation_checkpointing_enable(activation_checkpointing_kwargs={"use_reentrant": False})

        network = Network(model, trains_vision=not self._keys.freeze_vision)
        network.train()
        for module in network.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):  # Its statistics would depend on the cutting.
                module.eval()
        self._network = network
        self._stored_names = network.trained_names()
        return network

    def place(self, model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        network = self._network
        reading.with_dtype(network.whole, dtype).to(device)
        if device.type == "cpu" and dtype != torch.float16:  # Scores can overflow fp16.
            use_plain_attention(network.whole.get_decoder())
        keys = self._keys
        caches = self._takes_features and keys.freeze_vision
        if caches:
            ready_frozen_tower(network.whole, trained=network.parts)
        self._encoder = Encoder(
            self._inputs,
            ChatCodec(self._settings.box_convention),
            FeatureCache(keys.output, keys.feature_cache_gb or 0, self._placement.ranks.count),
            frozen_tower=network.encode if caches else None,
        )
        proof = Proof(
            network, self._encoder, takes_features=self._takes_features, needs_picture=self._inputs.needs_picture
        )
        proof.settle_answer_mark()
        self._some_example = proof.some_example()
        self._cutter = self._make_cutter(proof)
        if keys.freeze_vision:
            how_often = "once a photo" if caches else "once a row, as this model cannot be handed its features"
            say(f"The vision tower is frozen, and runs {how_often}.")

    def _make_cutter(self, proof: Proof) -> Cutter:
        text_config = self._network.whole.config.get_text_config()
        window = _window(text_config)
        packer = Packer(self._network.positions, self._inputs.template.end_id, width=text_config.hidden_size)
        proven = proof.exact_packer(packer, self._inputs.picture_ids, window)
        if isinstance(proven, str):
            say(f"Rows cannot be packed for this model, since {proven}. Each gets a pass of its own, which is slower.")
        else:
            say("Rows are packed, and those on one photo share its tokens; a trial gave the logits of single rows.")
        needs_spare = self._placement.is_partitioned and not self._keys.freeze_vision
        return Cutter(
            most_rows=self._placement.micro_batch,
            most_tokens=_MOST_TOKENS[self._device.type],
            takes_features=self._takes_features,
            packer=proven if isinstance(proven, Packer) else None,
            window=window,
            spare_photo=self._some_example.photo if needs_spare else None,
        )

    def _own_positions(self, mixture: Mixture, positions: range) -> Sequence[int]:
        ranks = self._placement.ranks
        if ranks.count == 1:
            return positions
        rows = np.array([mixture.row(position) for position in positions])
        photo_keys = [
            key if self._dataset.size_hint(row)[1] else None
            for row, key in zip(rows.tolist(), self._dataset.image_keys(rows).tolist())
        ]
        return [positions[number] for number in own_share(photo_keys, ranks.rank, ranks.count)]

    def _batches(self, passes: Sequence[Pass]) -> list[Batch]:
        return [to_device(self._cutter.batch(examples), self._device) for examples in passes]

    def step_data(self, mixture: Mixture, positions: range) -> StepData:
        keys = self._keys
        pictures: dict[bytes, Framed] = {}
        examples: list[Example] = []
        places = []
        skipped = []
        for position in self._own_positions(mixture, positions):
            row = self._dataset[mixture.row(position)]
            template, options = drawn_wording(
                row,
                keys.seed,
                position,
                templates_per_task=keys.templates_per_task,
                shuffle_options=keys.shuffle_options,
            )
            try:
                examples.append(self._encoder.of_row(row, Wording(template, options), pictures))
                places.append(row.place)
            except UnusableRow as error:
                skipped.append(str(error))
        passes = list(self._cutter.cut(examples))

        def recut() -> list[Batch] | None:
            nonlocal passes
            with CAPTURE_LOCK:  # The prefetching thread holds it while it uses the cutter.
                if not self._cutter.shrink(passes):
                    return None
                passes = list(self._cutter.cut(examples))
                return self._batches(passes)

        tokens = sum(len(example.labels) for example in examples)
        return StepData(self._batches(passes), tokens=tokens, places=places, skipped=skipped, recut=recut)

    def filler(self) -> Batch:
        (batch,) = self._batches([[self._some_example]])
        return batch._replace(labels=torch.full_like(batch.labels, NO_LABEL))

    def loss(self, model: Callable[..., Any], batch: Batch) -> Tensor:
        return model(batch, self._keys.label_smoothing)

    def damaged_pictures(self) -> set[str]:
        return self._encoder.damaged

    def to_stored(self, tensors: Mapping[str, Tensor]) -> NamedTensors:
        """Of the trained parameters alone."""
        return {stored: tensors[name] for name, stored in self._stored_names.items()}

    def from_stored(self, tensors: Mapping[str, Tensor], names: Iterable[str]) -> NamedTensors:
        return {name: tensors[self._stored_names[name]] for name in names}

    def write(self, weights: NamedTensors, folder: Path, *, is_final: bool) -> None:
        folder.mkdir()
        trained = self.to_stored(weights)
        settings = replace(self._settings, base_fingerprint=None if is_final else self._weights.base_fingerprint)
        if is_final:
            write_weights(self._weights.tuned_model(trained), folder)
        else:
            self._weights.write_checkpoint(trained, folder)
        with CAPTURE_LOCK:  # The tokenizer serves one thread at a time.
            write_processor(self._inputs.processor, settings, folder)

    def answerer(self, weights: NamedTensors) -> tuple[Answerer, str]:
        trained = self.to_stored(weights)
        precision = self._keys.precision
        model = reading.with_dtype(self._weights.tuned_model(trained), DTYPES[precision]).to(self._device)
        with CAPTURE_LOCK:
            inputs = deepcopy(self._inputs)
        digest = hashlib.sha256()
        for tensor in trained.values():
            digest.update(tensor.contiguous().numpy().data)
        answerer = TransformersAnswerer(model, inputs, self._settings, precision, batch_size=None, sharing=None)
        return answerer, digest.hexdigest()[:16]
