"""What OFA's own settings, in a fairseq file or a config.json, mean for the maths.

A setting that adds, drops or reshapes a tensor is not here: the check of the tensors refuses it by name.
"""

import argparse
from collections.abc import Mapping
from typing import Any

from mi_fast.models.ofa.network.architecture import SIZES, Architecture, Settings, Variant, checked_settings
from mi_fast.runtime.errors import UserError, brief

# Switches that are implemented only at the values which the released weights have.
FIXED_IN_BOTH_LAYOUTS = {
    "attn_scale_factor": 2.0,
    "encoder_normalize_before": True,
    "decoder_normalize_before": True,
}
FIXED_IN_THE_PORT = {"scale_embedding": False, "activation_function": "gelu"}
_FIXED_IN_FAIRSEQ = {"no_scale_embedding": True, "activation_fn": "gelu", "cross_self_attention": False}
# OFA's name for each of our settings that its checkpoints hold.
STORED_SETTINGS = {
    "patch_image_size": "image_size",
    "max_image_size": "bin_span",
    "code_image_size": "code_image_size",
}
# What each size was last pretrained at. The port's config.json does not say.
_RELEASED_IMAGE_SIZES = {
    SIZES["tiny"]: 256,
    SIZES["medium"]: 256,
    SIZES["base"]: 384,
    SIZES["large"]: 480,
    SIZES["huge"]: 480,
}
_FIRST_IMAGE_SIZE = 256  # Upstream's default for `orig_patch_image_size`, and where huge began.
_PRETRAINING_TASK = "unify_task"


def fairseq_arguments(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """fairseq keeps them in `args`, or spread over the sections of `cfg`."""
    config = checkpoint.get("cfg")
    sections = [config.get(name) for name in ("task", "model")] if isinstance(config, dict) else [config]
    merged: dict[str, Any] = {}
    for section in (checkpoint.get("args"), *sections):
        if isinstance(section, argparse.Namespace):
            merged |= vars(section)
        elif isinstance(section, dict):
            merged |= section
    return merged


def _switch(stored: Mapping[str, Any], name: str, *, default: bool = False) -> bool:
    value = stored.get(name, default)
    if isinstance(value, str):  # "false" would count as on.
        raise UserError(f"{name} is the text {brief(value)}; write true or false, without quotes")
    return bool(value)


def _refuse_other_maths(stored: Mapping[str, Any]) -> None:
    for name, supported in (FIXED_IN_BOTH_LAYOUTS | FIXED_IN_THE_PORT | _FIXED_IN_FAIRSEQ).items():
        if stored.get(name) not in (None, supported):
            raise UserError(f"{name} is {brief(stored[name])}, and only OFA's {supported!r} is implemented")
    if stored.get("bpe") == "bert":
        raise UserError("bpe is 'bert', as in the Chinese OFA, and only the byte-level 'gpt2' is implemented")
    for name, supported in (("num_bins", Settings.bins), ("code_dict_size", Settings.codes)):
        if stored.get(name) not in (None, supported):
            raise UserError(f"{name} is {brief(stored[name])}, and only OFA's {supported} is implemented")
    if stored.get("prompt_type") not in (None, "none", "prev_output", "src"):
        raise UserError(f"prompt_type is {brief(stored['prompt_type'])}, and not none, prev_output or src")


def _settings(
    architecture: Architecture, stored: Mapping[str, Any], *, entangled_decoder: bool, is_pretrained: bool
) -> Settings:
    _refuse_other_maths(stored)
    # Huge was pretrained with interpolation before upstream had a setting to record that in.
    interpolates = _switch(stored, "interpolate_position", default=is_pretrained and architecture == SIZES["huge"])
    variant = Variant(
        imagenet_normalisation=_switch(stored, "imagenet_default_mean_and_std"),
        interpolated_from=(stored.get("orig_patch_image_size") or _FIRST_IMAGE_SIZE) if interpolates else None,
        entangled_encoder=_switch(stored, "entangle_position_embedding"),
        entangled_decoder=entangled_decoder,
        priming=stored.get("prompt_type") or "none",
    )
    released = {"image_size": _RELEASED_IMAGE_SIZES.get(architecture, Settings.image_size), "missing_image": "omit"}
    given = {ours: stored[name] for name, ours in STORED_SETTINGS.items() if stored.get(name)}
    return checked_settings({"architecture": architecture, "variant": vars(variant), **released, **given})


def fairseq_settings(architecture: Architecture, arguments: Mapping[str, Any]) -> Settings:
    """Its decoder adds positions unless that is disabled, whatever `entangle_position_embedding` says.

    OFA's trainer always stores that switch. A file without it was stripped, and is taken to be like the released ones.
    """
    return _settings(
        architecture,
        arguments,
        entangled_decoder=not _switch(arguments, "disable_entangle", default=True),
        is_pretrained=arguments.get("task") == _PRETRAINING_TASK,
    )


def port_settings(architecture: Architecture, config: Mapping[str, Any]) -> Settings:
    is_entangled = _switch(config, "entangle_position_embedding") and not _switch(config, "disable_entangle")
    return _settings(architecture, config, entangled_decoder=is_entangled, is_pretrained=True)


def variant_for_the_port(variant: Variant) -> dict[str, Any]:
    """The inverse of `port_settings`."""
    if variant.entangled_decoder != variant.entangled_encoder:
        raise UserError(
            "this model adds positions to the tokens of only its encoder or its decoder, which the Hugging Face port "
            "cannot do; use --layout mi_fast"
        )
    return {
        "entangle_position_embedding": variant.entangled_encoder,
        "interpolate_position": variant.interpolated_from is not None,
        "orig_patch_image_size": variant.interpolated_from or _FIRST_IMAGE_SIZE,
        "imagenet_default_mean_and_std": variant.imagenet_normalisation,
        "prompt_type": variant.priming,
    }
