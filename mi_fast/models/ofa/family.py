"""OFA's entry in the registry of families."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from mi_fast.models.families import Family, ModelChoice, StoredModel

if TYPE_CHECKING:
    from mi_fast.models.trainee import Trainable


class OfaFamily(Family):
    def claims(self, name: str) -> bool:
        """Whatever no other family has claimed. If it is no model at all, reading it says so."""
        return True

    def read(self, choice: ModelChoice) -> StoredModel:
        from mi_fast.models.ofa.stored import StoredOFA

        return StoredOFA(choice)

    def training(self) -> "Trainable":
        from mi_fast.models.ofa.training.start import TrainableOFA

        return TrainableOFA()

    def model_files(self) -> Collection[str]:
        from mi_fast.models.ofa.checkpoints.folder import MODEL_FILES

        return MODEL_FILES


FAMILY = OfaFamily()
