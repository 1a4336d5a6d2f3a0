"""OFA's own checkpoints: a fairseq file, or a Hugging Face folder."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from mi_fast.kernels.position_bias import MAX_GRID
from mi_fast.models.ofa.checkpoints.bundle import Bundle, weight_shapes
from mi_fast.models.ofa.checkpoints.folder import SETTINGS_FILE, read_all_but_weights, write_all_but_weights
from mi_fast.models.ofa.checkpoints.layouts import (
    EMBEDDING,
    UPSTREAM_POSITIONS,
    hugging_face_name,
    to_hugging_face,
    without_derived,
)
from mi_fast.models.ofa.network.architecture import RESNETS, SIZES, Architecture, Settings
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS, PAD, Vocabulary
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.files import read_json, write_json
from mi_fast.runtime.tensor_files import check_tensors, read_tensors

CONFIG_FILE = "config.json"
_SAFETENSORS_FILE = "model.safetensors"
_PICKLED_FILE = "pytorch_model.bin"
WEIGHT_FILES = (_SAFETENSORS_FILE, _PICKLED_FILE)

# Switches that change the maths and no tensor's shape, at the values that the released weights have.
_MATHS = {
    "attn_scale_factor": 2.0,
    "entangle_position_embedding": False,
    "scale_embedding": False,
    "no_scale_embedding": True,
    "encoder_normalize_before": True,
    "decoder_normalize_before": True,
    "activation_function": "gelu",
    "activation_fn": "gelu",
}
_FAIRSEQ_ONLY = ("no_scale_embedding", "activation_fn")
# OFA's name for each of our settings that its checkpoints hold.
_STORED_SETTINGS = {
    "patch_image_size": "image_size",
    "max_image_size": "bin_span",
    "code_image_size": "code_image_size",
}


def _settings(architecture: Architecture, stored: Mapping[str, Any]) -> Settings:
    for name, supported in _MATHS.items():
        if stored.get(name) not in (None, supported):
            raise UserError(f"{name} is {stored[name]!r}, and only OFA's {supported!r} is implemented")
    given = {ours: stored[name] for name, ours in _STORED_SETTINGS.items() if stored.get(name)}
    return Settings(architecture, **given)


def _checked(stored: Mapping[str, Any], bundle: Bundle) -> Bundle:
    """Fills the bundle from tensors in either layout. Faults are named as the file names them."""
    tensors = without_derived(stored)
    shapes = weight_shapes(bundle.settings, bundle.vocabulary.size)
    is_hugging_face = any("mid_layer_norm" in str(name) for name in tensors)
    names = {name: hugging_face_name(name) if is_hugging_face else name for name in shapes}
    check_tensors(tensors, {names[name]: shape for name, shape in shapes.items()})
    bundle.weights.update({name: tensors[stored_name].float() for name, stored_name in names.items()})
    return bundle


def _fairseq_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """fairseq keeps them in `args`, or spread over the sections of `cfg`."""
    config = stored.get("cfg")
    sections = [config.get(name) for name in ("task", "model")] if isinstance(config, dict) else [config]
    merged: dict[str, Any] = {}
    for section in (stored.get("args"), *sections):
        if isinstance(section, argparse.Namespace):
            merged |= vars(section)
        elif section:
            merged |= section
    return merged


def read_file(path: Path, tokenizer: Path) -> Bundle:
    stored = read_tensors(path)
    tensors = stored.get("model", stored)
    vocabulary = Vocabulary.read(tokenizer, Settings.codes, Settings.bins)
    with located(path):
        if not isinstance(tensors, dict) or not isinstance(tensors.get(EMBEDDING), torch.Tensor):
            raise UserError(f"missing tensor {EMBEDDING}; this is not an OFA checkpoint")
        width = tensors[EMBEDDING].shape[-1]
        architecture = next((size for size in SIZES.values() if size.width == width), None)
        if architecture is None:
            raise UserError(f"tensor {EMBEDDING} is {width} wide, which is none of OFA's sizes")
        settings = _settings(architecture, _fairseq_settings(stored))
        return _checked(tensors, Bundle(weights={}, settings=settings, vocabulary=vocabulary))


def _architecture(config: Mapping[str, Any]) -> Architecture:
    try:
        return Architecture(
            encoder_layers=config["encoder_layers"],
            decoder_layers=config["decoder_layers"],
            width=config["d_model"],
            heads=config["encoder_attention_heads"],
            resnet_blocks=RESNETS[config["resnet_type"]],
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"not the configuration of an OFA model: {error} is missing or unknown") from None


def read_hugging_face(folder: Path, tokenizer: Path) -> Bundle:
    if (folder / SETTINGS_FILE).exists():
        bundle, _ = read_all_but_weights(folder)
    else:
        config = read_json(folder / CONFIG_FILE)
        with located(folder / CONFIG_FILE):
            settings = _settings(_architecture(config), config)
        vocabulary = Vocabulary.read(tokenizer, settings.codes, settings.bins)
        bundle = Bundle(weights={}, settings=settings, vocabulary=vocabulary)
    path = folder / _SAFETENSORS_FILE
    if not path.exists():
        path = folder / _PICKLED_FILE
    stored = read_tensors(path)
    with located(path):
        return _checked(stored, bundle)


def _hugging_face_config(bundle: Bundle) -> dict[str, Any]:
    size = bundle.settings.architecture
    resnet = next((name for name, blocks in RESNETS.items() if blocks == size.resnet_blocks), None)
    if resnet is None:
        raise UserError("the Hugging Face layout has no name for this model's ResNet; it holds OFA's five sizes only")
    maths = {name: value for name, value in _MATHS.items() if name not in _FAIRSEQ_ONLY}
    settings = {name: getattr(bundle.settings, ours) for name, ours in _STORED_SETTINGS.items()}
    return {
        "architectures": ["OFAModel"],
        "model_type": "ofa",
        "is_encoder_decoder": True,
        "vocab_size": bundle.vocabulary.size,
        "d_model": size.width,
        "resnet_type": resnet,
        "encoder_layers": size.encoder_layers,
        "encoder_attention_heads": size.heads,
        "encoder_ffn_dim": 4 * size.width,
        "decoder_layers": size.decoder_layers,
        "decoder_attention_heads": size.heads,
        "decoder_ffn_dim": 4 * size.width,
        **maths,
        **settings,
        "max_position_embeddings": UPSTREAM_POSITIONS,
        "token_bucket_size": 256,
        "image_bucket_size": MAX_GRID,
        "bos_token_id": BOS,
        "pad_token_id": PAD,
        "eos_token_id": EOS,
        "decoder_start_token_id": BOS,
        "normformer": True,
        "add_type_embedding": True,
        "share_decoder_input_output_embed": True,
        "layernorm_embedding": True,
        "patch_layernorm_embedding": True,
        "code_layernorm_embedding": True,
    }


def write_hugging_face(bundle: Bundle, folder: Path) -> None:
    """Our settings and templates go beside it, because that layout has no place for the image size or bin span."""
    config = _hugging_face_config(bundle)
    write_all_but_weights(bundle, folder)
    write_json(folder / CONFIG_FILE, config)
    torch.save(to_hugging_face(bundle.weights, bundle.settings.code_grid), folder / _PICKLED_FILE)
