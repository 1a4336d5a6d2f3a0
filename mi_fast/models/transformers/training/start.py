"""How a run of a transformers model begins, and which keys it takes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mi_fast.data.training_rows import TrainingRows
from mi_fast.models.answerer import Wording
from mi_fast.models.chat.codec import ChatCodec, check_row
from mi_fast.models.study_models import LocalModel, StudyModels
from mi_fast.models.trainee import Placement, Start, Trainable
from mi_fast.models.training_keys import TraineeKeys
from mi_fast.models.transformers import reading, sources
from mi_fast.models.transformers.inputs import Inputs
from mi_fast.models.transformers.settings import Settings
from mi_fast.models.transformers.training.adapters import Base
from mi_fast.models.transformers.training.trainee import TransformersTrainee
from mi_fast.models.transformers.training.weights import AdapterWeights, FullWeights, Weights
from mi_fast.runtime import hub
from mi_fast.runtime.errors import UnusableRow, UserError

_LORA_RATE = 2e-4  # Adapters start at zero, and hardly move at the rate that suits whole weights.
_FEATURE_CACHE_GB = 50.0
_ROWS_CHECKED_AHEAD = 2000


class _StudyModels(StudyModels):
    def read_local(self, name: str, tokenizer: str | None) -> LocalModel:
        folder = sources.find_model(name)
        return LocalModel(identity=sources.folder_fingerprint(folder), templates=Settings.read(folder).instructions)


class TrainableTransformers(Trainable):
    acts_on = ("image_size", "processor", "box_convention", "freeze_vision", "feature_cache_gb")

    def defaults(self, keys: TraineeKeys) -> Mapping[str, Any]:
        """Such models were tuned without smoothing or dropout, and smoothing would flatten what they have learnt."""
        defaults = {
            "dropout": 0.0,
            "label_smoothing": 0.0,
            "freeze_vision": True,
            "feature_cache_gb": _FEATURE_CACHE_GB,
        }
        return defaults | ({"lr": _LORA_RATE} if keys.lora_rank else {})

    def check_keys(self, keys: TraineeKeys) -> None:
        ChatCodec(keys.box_convention)  # It refuses an unknown one.
        if keys.dropout and not keys.lora_rank:
            raise UserError("dropout applies only to the adapters of a transformers model; set lora_rank, or drop it")

    def start(self, keys: TraineeKeys, checkpoint: Path | None) -> Start:
        if checkpoint is None:
            reading.check_kind(keys.model, keys.revision)
        folder = checkpoint or sources.find_processor(keys.model, keys.revision)
        if reading.read_config(folder).is_encoder_decoder:
            raise UserError(f"{keys.model}: has an encoder and a decoder, and only decoder-only models are trained")
        saved = Settings.read(folder)
        settings = saved.overridden(
            box_convention=keys.box_convention, image_size=keys.image_size, processor=keys.processor
        )
        make_trainee = partial(_trainee, keys, checkpoint, reading.read_inputs(folder, settings), settings)
        return Start(make_trainee, templates=saved.instructions, prompt_mode=saved.prompt_mode)

    def source_fingerprint(self, name: str | Path | None) -> str | None:
        return sources.source_fingerprint(name)

    def for_studies(self) -> StudyModels:
        return _StudyModels()


def _read_weights(keys: TraineeKeys, checkpoint: Path | None) -> Weights:
    if not keys.lora_rank:
        return FullWeights(checkpoint or sources.find_model(keys.model, keys.revision), keys)
    folder = sources.find_model(keys.model, keys.revision)
    commit = hub.commit_of(keys.model, keys.revision)
    base = Base(
        name=keys.model if commit else str(folder.resolve()),
        commit=commit,
        fingerprint=sources.folder_fingerprint(folder),
    )
    return AdapterWeights(folder, base, keys, checkpoint)


def _check_ahead(rows: TrainingRows, inputs: Inputs, codec: ChatCodec) -> None:
    """Refuses, from a sample, the faults that training cannot skip."""
    for index in rows.sample(_ROWS_CHECKED_AHEAD):
        row = rows.dataset[index]
        check_row(row)
        if inputs.needs_picture and not row.image:
            raise UserError(f"{row.place}: this model takes no row without a picture")
        with suppress(UnusableRow):
            codec.prompt(row, Wording(row.templates[0], row.options))


def _trainee(
    keys: TraineeKeys,
    checkpoint: Path | None,
    inputs: Inputs,
    settings: Settings,
    rows: TrainingRows,
    placement: Placement,
) -> TransformersTrainee:
    _check_ahead(rows, inputs, ChatCodec(settings.box_convention))
    settings = replace(settings, instructions=rows.templates(), prompt_mode=keys.prompt_mode or settings.prompt_mode)
    return TransformersTrainee(partial(_read_weights, keys, checkpoint), inputs, settings, keys, rows, placement)
