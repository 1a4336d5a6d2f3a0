"""OFA's models, as a study needs to know them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mi_fast.data.training_rows import TrainingRows
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.network.architecture import SIZES, Settings
from mi_fast.models.ofa.training.new_vocabulary import train_vocabulary
from mi_fast.models.study_models import SCRATCH_PREFIX, LocalModel, StudyModels
from mi_fast.models.training_keys import TraineeKeys
from mi_fast.runtime.errors import UserError

_HUB_PREFIX = "OFA-Sys/ofa-"
_SCRATCH_SIZES = ("pico", "nano")
_RELEASED_SIZES = ("tiny", "medium", "base", "large")


class OfaStudyModels(StudyModels):
    def read_local(self, name: str, tokenizer: str | None) -> LocalModel:
        bundle = read_model(name, tokenizer)
        settings = bundle.settings
        if bundle.is_released:  # As the first release read them. The planner adds how they are run now, if otherwise.
            settings = replace(settings, image_size=Settings.image_size, missing_image=Settings.missing_image)
        identity = [bundle.fingerprint(), settings, bundle.instructions]
        return LocalModel(identity=identity, templates=bundle.instructions)

    def usual_sizes(self, model: str) -> Sequence[str]:
        return _SCRATCH_SIZES if model.startswith(SCRATCH_PREFIX) else _RELEASED_SIZES

    def of_size(self, model: str, size: str) -> str:
        if size not in SIZES:
            return size
        for prefix in (SCRATCH_PREFIX, _HUB_PREFIX):
            if model.startswith(prefix):
                return prefix + size
        raise UserError(f"the other sizes of model={model} are unknown; list the models in --sizes")

    def write_vocabulary(self, keys: TraineeKeys, rows: TrainingRows, folder: Path) -> None:
        train_vocabulary(keys, rows, codes=0, bins=0).write(folder)
