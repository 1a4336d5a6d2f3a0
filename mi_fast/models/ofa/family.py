"""OFA's entry in the registry of families."""

from mi_fast.models.families import Family, ModelChoice, StoredModel


class OfaFamily(Family):
    def claims(self, name: str) -> bool:
        """Whatever no other family has claimed. If it is no model at all, reading it says so."""
        return True

    def read(self, choice: ModelChoice) -> StoredModel:
        from mi_fast.models.ofa.stored import StoredOFA

        return StoredOFA(choice)


FAMILY = OfaFamily()
