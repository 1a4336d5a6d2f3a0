"""OFA's own checkpoints: a fairseq file, or a Hugging Face folder."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from mi_fast.models.ofa.checkpoints.bundle import Bundle, weight_shapes
from mi_fast.models.ofa.checkpoints.folder import SETTINGS_FILE, read_all_but_weights, write_all_but_weights
from mi_fast.models.ofa.checkpoints.layouts import EMBEDDING, hugging_face_name, to_hugging_face, without_derived
from mi_fast.models.ofa.network.architecture import RESNETS, SIZES, Architecture, Settings
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS, PAD, Vocabulary
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.files import read_json, write_json
from mi_fast.runtime.tensor_files import check_tensors, read_tensors

CONFIG_FILE = "config.json"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")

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
_STORED_SETTINGS = {
    "patch_image_size": "image_size",
    "max_image_size": "bin_span",
    "code_image_size": "code_image_size",
}


def _settings(architecture: Architecture, stored: Mapping[str, Any]) -> Settings:
    for name, supported in _MATHS.items():
        if stored.get(name) not in (None, supported):
            raise UserError(f"{name} is {stored[name]!r}, and only OFA's {supported!r} is implemented")
    return Settings(architecture, **{ours: stored[name] for name, ours in _STORED_SETTINGS.items() if stored.get(name)})


def _checked(stored: Mapping[str, Any], bundle: Bundle) -> Bundle:
    """Fills the bundle from tensors in either layout. Faults are named as the file names them."""
    tensors, shapes = without_derived(stored), weight_shapes(bundle.settings, bundle.vocabulary.size)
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
        merged |= vars(section) if isinstance(section, argparse.Namespace) else section or {}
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
        return _checked(tensors, Bundle({}, _settings(architecture, _fairseq_settings(stored)), vocabulary))


def _architecture(config: Mapping[str, Any]) -> Architecture:
    try:
        layers = config["encoder_layers"], config["decoder_layers"]
        return Architecture(
            config["d_model"], config["encoder_attention_heads"], *layers, RESNETS[config["resnet_type"]]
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
        bundle = Bundle({}, settings, Vocabulary.read(tokenizer, settings.codes, settings.bins))
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).exists()), folder / WEIGHT_FILES[-1])
    stored = read_tensors(path)
    with located(path):
        return _checked(stored, bundle)


def write_hugging_face(bundle: Bundle, folder: Path) -> None:
    """Our settings and templates go beside it, because that layout has no place for the image size or bin span."""
    size = bundle.settings.architecture
    resnet = next((name for name, blocks in RESNETS.items() if blocks == size.resnet_blocks), None)
    if resnet is None:
        raise UserError("the Hugging Face layout has no name for this model's ResNet; it holds OFA's five sizes only")
    write_all_but_weights(bundle, folder)
    config: dict[str, Any] = {"architectures": ["OFAModel"], "model_type": "ofa", "is_encoder_decoder": True}
    config |= {"vocab_size": bundle.vocabulary.size, "d_model": size.width, "resnet_type": resnet}
    for side, layers in (("encoder", size.encoder_layers), ("decoder", size.decoder_layers)):
        config |= {f"{side}_layers": layers, f"{side}_attention_heads": size.heads, f"{side}_ffn_dim": 4 * size.width}
    config |= {name: value for name, value in _MATHS.items() if name not in _FAIRSEQ_ONLY}
    config |= {name: getattr(bundle.settings, ours) for name, ours in _STORED_SETTINGS.items()}
    config |= {"max_position_embeddings": 1024, "token_bucket_size": 256, "image_bucket_size": 42}
    config |= {"bos_token_id": BOS, "pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": BOS}
    switches = "normformer", "add_type_embedding", "share_decoder_input_output_embed"
    norms = (f"{prefix}layernorm_embedding" for prefix in ("", "patch_", "code_"))
    write_json(folder / CONFIG_FILE, config | dict.fromkeys((*switches, *norms), True))
    torch.save(to_hugging_face(bundle.weights, bundle.settings.code_grid), folder / WEIGHT_FILES[-1])
