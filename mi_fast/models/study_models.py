"""What a study needs to know of a family's models before it trains any."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mi_fast.data.training_rows import TrainingRows
from mi_fast.models.training_keys import TraineeKeys
from mi_fast.runtime.errors import UserError

SCRATCH_PREFIX = "scratch:"  # A model of such a name has random weights, and no vocabulary yet.


class LocalModel(NamedTuple):
    identity: object  # Whatever tells it from other models, in a form that JSON or `str` can spell.
    templates: Mapping[str, Any]  # Those that were saved with it, by task.


class StudyModels:
    """The defaults suit a family that has neither named sizes nor models from scratch."""

    def read_local(self, name: str, tokenizer: str | None) -> LocalModel:
        raise UserError(f"{name}: this kind of model cannot be studied")

    def usual_sizes(self, model: str) -> Sequence[str]:
        """What the study `sizes` compares unless it is told."""
        raise UserError(f"the other sizes of model={model} are unknown; list the models in --sizes")

    def of_size(self, model: str, size: str) -> str:
        """The model that is like `model` in all but its size. What is no size's name is a model itself."""
        return size

    def write_vocabulary(self, keys: TraineeKeys, rows: TrainingRows, folder: Path) -> None:
        """For a model from scratch: a folder that the key `tokenizer` can name."""
        raise UserError(f"{keys.model}: this kind of model cannot be trained from scratch")
