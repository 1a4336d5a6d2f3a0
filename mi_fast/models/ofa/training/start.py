"""The weights that a run of OFA begins with: a checkpoint's, a pretrained model's, or new ones."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from mi_fast.data.training_rows import TrainingRows
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.folder import WEIGHTS_FILE, read_all_but_weights
from mi_fast.models.ofa.checkpoints.identity import source_fingerprint
from mi_fast.models.ofa.checkpoints.scratch import scratch_bundle, scratch_size
from mi_fast.models.ofa.checkpoints.sources import find_tokenizer, read_model
from mi_fast.models.ofa.network.architecture import Architecture, Settings
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.models.ofa.tokens.vqgan import VQGAN
from mi_fast.models.ofa.training.new_vocabulary import train_vocabulary
from mi_fast.models.ofa.training.studying import OfaStudyModels
from mi_fast.models.ofa.training.trainee import OFATrainee
from mi_fast.models.study_models import StudyModels
from mi_fast.models.trainee import Placement, Start, Trainable
from mi_fast.models.training_keys import FAMILY_KEYS, SCRATCH_ONLY, TraineeKeys
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.tensor_files import read_tensors


class TrainableOFA(Trainable):
    acts_on = FAMILY_KEYS - {"box_convention", "processor", "freeze_vision", "feature_cache_gb"}

    def start(self, keys: TraineeKeys, checkpoint: Path | None) -> Start:
        if checkpoint:
            bundle = _read_checkpoint(checkpoint)
        elif size := scratch_size(keys.model):
            return Start(partial(_new_trainee, keys, size), templates={})
        else:
            bundle = _read_pretrained(keys)
        return Start(
            partial(_trainee, keys, bundle), templates=bundle.instructions, prompt_mode=bundle.settings.prompt_mode
        )

    def source_fingerprint(self, name: str | Path | None) -> str | None:
        return source_fingerprint(name)

    def for_studies(self) -> StudyModels:
        return OfaStudyModels()


def _read_checkpoint(checkpoint: Path) -> Bundle:
    """With its adapters, if it has any, not merged."""
    bundle, _ = read_all_but_weights(checkpoint)
    return replace(bundle, weights=read_tensors(checkpoint / WEIGHTS_FILE))


def _read_pretrained(keys: TraineeKeys) -> Bundle:
    for key in SCRATCH_ONLY:
        if getattr(keys, key):
            raise UserError(f"{key} is fixed by the model {keys.model}; it can only be set for model=scratch:<size>")
    return read_model(keys.model, keys.tokenizer, keys.revision).overridden(keys.vqgan)


def _trainee(
    keys: TraineeKeys, bundle: Bundle, rows: TrainingRows, placement: Placement, *, is_new: bool = False
) -> OFATrainee:
    bundle = bundle.overridden(
        image_size=keys.image_size,
        bin_span=keys.bin_span,
        code_image_size=keys.code_image_size,
        prompt_mode=keys.prompt_mode,
        missing_image=keys.missing_image,
    )
    return OFATrainee(replace(bundle, instructions=rows.templates()), keys, rows, placement, is_new=is_new)


def _new_trainee(keys: TraineeKeys, size: Architecture, rows: TrainingRows, placement: Placement) -> OFATrainee:
    vqgan = VQGAN.read(keys.vqgan) if keys.vqgan else None
    codes = vqgan.codes if vqgan else 0
    bins = keys.bins or Settings.bins
    if keys.tokenizer:
        vocabulary = Vocabulary.read(find_tokenizer(keys.tokenizer), codes, bins)
    else:
        vocabulary = train_vocabulary(keys, rows, codes, bins)

    side = keys.image_size or Settings.image_size
    settings = Settings(size, image_size=side, bin_span=keys.bin_span or side, bins=bins, codes=codes)
    bundle = replace(scratch_bundle(settings, vocabulary, keys.seed), vqgan=vqgan)
    return _trainee(keys, bundle, rows, placement, is_new=True)
