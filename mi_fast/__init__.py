"""A fast trainer and evaluator for multimodal instruction tuning."""

from typing import TYPE_CHECKING

from mi_fast.models.families import DEFAULT_MODEL
from mi_fast.runtime.errors import UserError

if TYPE_CHECKING:
    from mi_fast.api import load

__all__ = ["DEFAULT_MODEL", "UserError", "load"]


def __getattr__(name: str) -> object:
    """`load` needs torch, which the commands without a model must not wait for."""
    if name != "load":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mi_fast.api import load

    return load


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
