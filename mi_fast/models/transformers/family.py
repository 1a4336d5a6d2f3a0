"""The entry of `transformers` models in the registry of families."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from mi_fast.models.families import Family, ModelChoice, StoredModel
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.extras import require_extra

if TYPE_CHECKING:
    from mi_fast.data.model_rules import ModelRules
    from mi_fast.models.trainee import Trainable


class TransformersFamily(Family):
    kind = "a transformers model"
    settings = ("image_size", "revision", "box_convention", "processor", "precision", "batch_size", "sharing")

    def claims(self, name: str) -> bool:
        return self.claims_revision(name, None)

    def claims_revision(self, name: str, revision: str | None) -> bool:
        from mi_fast.models.transformers import sources

        try:
            return sources.is_transformers_folder(sources.find_config(name, revision))
        except UserError:  # The last family meets the same fault, and reports it.
            return False

    def read(self, choice: ModelChoice) -> StoredModel:
        require_extra("transformers", choice.name)
        from mi_fast.models.transformers.stored import StoredTransformer

        return StoredTransformer(choice)

    def row_rules(self, name: str) -> "ModelRules":
        from mi_fast.data.model_rules import ModelRules
        from mi_fast.models.chat.codec import check_row
        from mi_fast.models.transformers import sources
        from mi_fast.models.transformers.settings import Settings

        settings = Settings.read(sources.find_processor(name))
        return ModelRules(
            instructions=settings.instructions, task_names=settings.prompt_mode == "task_name", check_row=check_row
        )

    def training(self) -> "Trainable":
        require_extra("transformers", "training a transformers model")
        from mi_fast.models.transformers.training.start import TrainableTransformers

        return TrainableTransformers()

    def model_files(self) -> Collection[str]:
        from mi_fast.models.transformers.training.files import MODEL_FILES

        return MODEL_FILES


FAMILY = TransformersFamily()
