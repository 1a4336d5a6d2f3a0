"""When a command that trains runs on the demo's scenes."""

from collections.abc import Mapping
from typing import Any

DEMO_RECIPE = "demo"


def asks_for_demo(recipe: str | None, keys: Mapping[str, Any]) -> bool:
    """Whether the user has named neither data nor a recipe other than the demo's."""
    return "data" not in keys and recipe in (None, DEMO_RECIPE, f"{DEMO_RECIPE}.yaml")
