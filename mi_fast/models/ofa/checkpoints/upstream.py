"""OFA's own checkpoints: a fairseq file, or a Hugging Face folder."""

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
from mi_fast.models.ofa.checkpoints.upstream_settings import (
    FIXED_IN_BOTH_LAYOUTS,
    FIXED_IN_THE_PORT,
    STORED_SETTINGS,
    fairseq_arguments,
    fairseq_settings,
    port_settings,
    variant_for_the_port,
)
from mi_fast.models.ofa.network.architecture import RESNETS, SIZES, Architecture, Settings, checked_settings
from mi_fast.models.ofa.network.resnet import EPS as BATCHNORM_EPS
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS, PAD, Vocabulary
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.files import read_settings_file, write_json
from mi_fast.runtime.tensor_files import check_tensors, read_tensors

CONFIG_FILE = "config.json"
_SAFETENSORS_FILE = "model.safetensors"
_PICKLED_FILE = "pytorch_model.bin"
WEIGHT_FILES = (_SAFETENSORS_FILE, _PICKLED_FILE)

_SYNC_BATCHNORM_EPS = 1e-3


def _checked(stored: Mapping[str, Any], bundle: Bundle) -> Bundle:
    """Fills the bundle from tensors in either layout. Faults are named as the file names them."""
    tensors = without_derived(stored)
    shapes = weight_shapes(bundle.settings, bundle.vocabulary.size)
    is_hugging_face = any("mid_layer_norm" in str(name) for name in tensors)
    names = {name: hugging_face_name(name) if is_hugging_face else name for name in shapes}
    check_tensors(tensors, {names[name]: shape for name, shape in shapes.items()})
    bundle.weights.update({name: tensors[stored_name].float() for name, stored_name in names.items()})
    return bundle


def _evaluated_weights(path: Path, checkpoint: Mapping[str, Any], arguments: Mapping[str, Any]) -> Any:
    """Training may keep a moving average of the weights, and upstream's scores are then those of the average."""
    extra_state = checkpoint.get("extra_state")
    averaged = extra_state.get("ema") if isinstance(extra_state, dict) else None
    is_validated_averaged = arguments.get("uses_ema")
    if averaged and is_validated_averaged is not False:
        say(f"{path}: using its averaged (EMA) weights.")
        return averaged
    if averaged:
        say(f"{path}: its averaged (EMA) weights are not used, since it was trained with uses_ema off.")
    elif is_validated_averaged:
        say(f"{path}: was validated with averaged (EMA) weights, but holds only those that are used here.")
    return checkpoint.get("model", checkpoint)


def _absorb_sync_batchnorm(weights: dict[str, torch.Tensor]) -> None:
    """`sync_bn` also brings a larger epsilon. With stored statistics, a larger variance comes to the same."""
    for name, tensor in weights.items():
        if name.endswith("running_var"):
            weights[name] = tensor + (_SYNC_BATCHNORM_EPS - BATCHNORM_EPS)


def read_file(path: Path, tokenizer: Path) -> Bundle:
    checkpoint = read_tensors(path)
    arguments = fairseq_arguments(checkpoint)
    tensors = _evaluated_weights(path, checkpoint, arguments)
    vocabulary = Vocabulary.read(tokenizer, Settings.codes, Settings.bins)
    with located(path):
        if not isinstance(tensors, dict) or not isinstance(tensors.get(EMBEDDING), torch.Tensor):
            raise UserError(f"missing tensor {EMBEDDING}; this is not an OFA checkpoint")
        width = tensors[EMBEDDING].shape[-1]
        architecture = next((size for size in SIZES.values() if size.width == width), None)
        if architecture is None:
            raise UserError(f"tensor {EMBEDDING} is {width} wide, which is none of OFA's sizes")
        settings = fairseq_settings(architecture, arguments)
        bundle = _checked(tensors, Bundle(weights={}, settings=settings, vocabulary=vocabulary, is_released=True))
    if arguments.get("sync_bn"):
        _absorb_sync_batchnorm(bundle.weights)
    return bundle


def _architecture(config: Mapping[str, Any]) -> Architecture:
    try:
        sizes = {
            "encoder_layers": config["encoder_layers"],
            "decoder_layers": config["decoder_layers"],
            "width": config["d_model"],
            "heads": config["encoder_attention_heads"],
            "resnet_blocks": RESNETS[config["resnet_type"]],
        }
    except (KeyError, TypeError) as error:
        raise UserError(f"not the configuration of an OFA model: {error} is missing or unknown") from None
    return checked_settings({"architecture": sizes}).architecture


def read_config(folder: Path) -> Settings:
    config = read_settings_file(folder / CONFIG_FILE)
    with located(folder / CONFIG_FILE):
        return port_settings(_architecture(config), config)


def read_hugging_face(folder: Path, tokenizer: Path) -> Bundle:
    if (folder / SETTINGS_FILE).exists():
        bundle, _ = read_all_but_weights(folder)
    else:
        settings = read_config(folder)
        vocabulary = Vocabulary.read(tokenizer, settings.codes, settings.bins)
        bundle = Bundle(weights={}, settings=settings, vocabulary=vocabulary, is_released=True)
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
    settings = {name: getattr(bundle.settings, ours) for name, ours in STORED_SETTINGS.items()}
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
        **FIXED_IN_BOTH_LAYOUTS,
        **FIXED_IN_THE_PORT,
        **variant_for_the_port(bundle.settings.variant),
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
    if unusual := bundle.settings.variant.in_words():
        say(f"This model needs {', '.join(unusual)}. mi_fast applies that, and the port's own code may not.")
    write_all_but_weights(bundle, folder)
    write_json(folder / CONFIG_FILE, config)
    torch.save(to_hugging_face(bundle.weights, bundle.settings.code_grid), folder / _PICKLED_FILE)
