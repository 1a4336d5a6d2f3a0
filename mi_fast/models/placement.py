"""Where a model runs: on a device of this machine, or on a server, for which torch is never imported."""

from typing import TYPE_CHECKING

from mi_fast.models.families import families
from mi_fast.runtime.errors import UserError

if TYPE_CHECKING:
    import torch


def is_remote(model: str) -> bool:
    """Goes by the name alone, so it is quick."""
    return any(family.is_remote and family.claims(model) for family in families())


def refuse_for_remote(model: str, flag: str) -> UserError:
    return UserError(f"{flag} does not apply to {model}, which runs on its server")


def device_for(model: str, asked: str | None = None) -> "torch.device":
    if is_remote(model):
        from mi_fast.runtime.ranks import without_device

        if asked:
            raise refuse_for_remote(model, "device")
        return without_device().device

    import torch

    from mi_fast.runtime.devices import local_device

    if not asked:
        return local_device()
    return torch.empty(0, device=asked).device  # A tensor's device has an index even where the name has none.
