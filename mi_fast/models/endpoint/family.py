"""The entry of `openai:NAME` in the registry of families."""

from typing import TYPE_CHECKING

from mi_fast.models.families import Family, ModelChoice, StoredModel

if TYPE_CHECKING:
    from mi_fast.data.model_rules import ModelRules

PREFIX = "openai:"


class EndpointFamily(Family):
    kind = "a model behind a server"
    settings = ("endpoint", "box_convention", "image_size", "concurrency")
    is_remote = True

    def claims(self, name: str) -> bool:
        return name.startswith(PREFIX)

    def read(self, choice: ModelChoice) -> StoredModel:
        from mi_fast.models.endpoint.stored import ServedModel

        return ServedModel(choice)

    def row_rules(self, name: str) -> "ModelRules":
        from mi_fast.data.model_rules import ModelRules
        from mi_fast.models.chat.codec import check_row

        return ModelRules(check_row=check_row)


FAMILY = EndpointFamily()
