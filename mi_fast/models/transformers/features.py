"""Runs the vision tower apart from the language model, so that its output can serve many prompts."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

FEATURES_KEY = "mm_encoder_outputs"


def for_model(inputs: Mapping[str, Any], model: PreTrainedModel) -> dict[str, Any]:
    """On its device, and pixels in its precision."""

    def moved(value: Tensor) -> Tensor:
        return value.to(model.device, model.dtype if value.is_floating_point() else None, non_blocking=True)

    return {key: moved(value) if isinstance(value, Tensor) else value for key, value in inputs.items()}


def takes_features(model: PreTrainedModel) -> bool:
    has_tower = hasattr(model.base_model, "get_image_features")
    parameters = inspect.signature(model.forward).parameters
    needs_pixels = "pixel_values" in parameters and parameters["pixel_values"].default is inspect.Parameter.empty
    return has_tower and FEATURES_KEY in parameters and not needs_pixels


def picture_features(model: PreTrainedModel, picture: Mapping[str, Any]) -> Any:
    """The tower's output for a `Frame.picture`. The model takes it as `mm_encoder_outputs={"image": ...}`."""
    encode = model.base_model.get_image_features
    wanted = inspect.signature(encode).parameters
    return encode(**for_model({key: picture[key] for key in picture if key in wanted}, model), return_dict=True)


def with_features(model: PreTrainedModel, picture: Mapping[str, Any]) -> Mapping[str, Any]:
    """The same inputs, with the tower's output in place of the pixels if the model allows that."""
    if "pixel_values" not in picture or not takes_features(model):
        return picture
    # Sizes and grids stay, since positions are worked out from them.
    kept = {key: value for key, value in picture.items() if not key.startswith("pixel_")}
    return kept | {FEATURES_KEY: {"image": picture_features(model, picture)}}
