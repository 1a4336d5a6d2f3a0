"""OFA's entry in the registry of families."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from mi_fast.models.families import Family, ModelChoice, StoredModel

if TYPE_CHECKING:
    from mi_fast.data.model_rules import ModelRules
    from mi_fast.models.trainee import Trainable


class OfaFamily(Family):
    kind = "taken to be an OFA model"
    settings = (
        *("tokenizer", "vqgan", "image_size", "bin_span", "code_image_size", "revision", "missing_image"),
        *("precision", "decoder", "batch_size", "cuda_graphs"),
    )

    def claims(self, name: str) -> bool:
        """Whatever no other family has claimed. If it is no model at all, reading it says so."""
        return True

    def read(self, choice: ModelChoice) -> StoredModel:
        from mi_fast.models.ofa.stored import StoredOFA

        return StoredOFA(choice)

    def row_rules(self, name: str) -> "ModelRules":
        from mi_fast.models.ofa.tokens.row_rules import row_rules

        return row_rules(name)

    def training(self) -> "Trainable":
        from mi_fast.models.ofa.training.start import TrainableOFA

        return TrainableOFA()

    def model_files(self) -> Collection[str]:
        from mi_fast.models.ofa.checkpoints.folder import MODEL_FILES

        return MODEL_FILES


FAMILY = OfaFamily()
