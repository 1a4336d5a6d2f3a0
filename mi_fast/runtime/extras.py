"""Optional parts of mi_fast, each of which needs packages that the core does not install."""

from importlib.util import find_spec

from mi_fast.runtime.errors import UserError

# The modules that each extra of pyproject.toml brings.
EXTRAS = {
    "transformers": ("transformers", "torchvision", "peft"),
    "heic": ("pillow_heif",),
    "wandb": ("wandb",),
    "mlflow": ("mlflow",),
}


def has_extra(extra: str) -> bool:
    """It imports nothing, so it is quick."""
    return all(find_spec(module) for module in EXTRAS[extra])


def require_extra(extra: str, needed_for: str) -> None:
    """Call it before importing the extra's modules. `needed_for` starts the message, as in "a HEIC picture"."""
    if not has_extra(extra):
        raise UserError(f"{needed_for} needs the extra {extra}: install mi_fast again as 'mi-fast[{extra}]'")
