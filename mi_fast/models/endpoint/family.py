"""The entry of `openai:NAME` in the registry of families."""

from mi_fast.models.families import Family, ModelChoice, StoredModel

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


FAMILY = EndpointFamily()
