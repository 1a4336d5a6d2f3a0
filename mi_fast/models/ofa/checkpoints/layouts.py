"""Tensor names. Everything stored uses OFA's fairseq names; this maps them to the modules' and to Hugging Face's."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from mi_fast.kernels.position_bias import IMAGE_OFFSETS, MAX_GRID, text_bucket
from mi_fast.models.ofa.network.layers import pad_rows
from mi_fast.runtime.errors import UserError

EMBEDDING = "encoder.embed_tokens.weight"
_TIED = ("decoder.embed_tokens.weight", "decoder.output_projection.weight")
_DERIVED = re.compile(r".*\.(version|\w+_rp_bucket|image_position_idx|num_batches_tracked)")

UPSTREAM_POSITIONS = 1024  # The longest text, and the most codes, that OFA's own code has buffers for.
_PORT_PADDING = 768  # What the port adds to the positions of the codes, however many those are.

# Patterns and their replacements, applied in this order.
_MODULE_TO_FAIRSEQ = (
    (r"^embed_tokens$", EMBEDDING),
    (r"\.(inputs|positions|final)\.", "."),
    (r"layers\.(\d+)\.text_table", r"token_rel_pos_table_list.\1.weight"),
    (r"layers\.(\d+)\.image_table", r"image_rel_pos_table_list.\1.weight"),
    (r"^resnet\.", "encoder.embed_images."),
    (r"stages\.(\d)", lambda found: f"layer{int(found[1]) + 1}"),
    (r"unit(\d)\.kernel", r"conv\1.weight"),
    (r"unit(\d)\.", r"bn\1."),
    (r"downsample\.(?!kernel)", "downsample.1."),
    (r"downsample\.kernel", "downsample.0.weight"),
)
_FAIRSEQ_TO_HUGGING_FACE = {
    "attn_ln": "self_attn_mid_layer_norm",
    "self_attn_ln": "self_attn_mid_layer_norm",
    "cross_attn_ln": "cross_attn_mid_layer_norm",
    "encoder_attn": "cross_attn",
    "encoder_attn_layer_norm": "cross_attn_layer_norm",
    "ffn_layernorm": "ffn_layer_norm",
}


def _fairseq_names(name: str) -> list[str]:
    """Several names for a tensor that stacks several projections."""
    for pattern, replacement in _MODULE_TO_FAIRSEQ:
        name = re.sub(pattern, replacement, name)
    stacked = re.search(r"\.(qkv|kv)_proj\.", name)
    if not stacked:
        return [name]
    return [name.replace(stacked[0], f".{letter}_proj.") for letter in stacked[1]]


def to_fairseq(tensors: Mapping[str, Tensor], vocabulary_size: int) -> dict[str, Tensor]:
    """Weights, gradients or moments by module name, to views of them by fairseq name."""
    renamed: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        names = _fairseq_names(name)
        if name.endswith(".kernel"):
            tensor = tensor.permute(0, 3, 1, 2)
        if names == [EMBEDDING]:
            tensor = tensor[:vocabulary_size]
        renamed |= zip(names, tensor.chunk(len(names)))
    return renamed


def from_fairseq(tensors: Mapping[str, Tensor], names: Iterable[str], embedding_rows: int) -> dict[str, Tensor]:
    """The inverse of `to_fairseq`, for the given module names."""
    renamed = {}
    for name in names:
        pieces = [tensors[stored] for stored in _fairseq_names(name)]
        tensor = torch.cat(pieces) if len(pieces) > 1 else pieces[0]
        if name.endswith(".kernel"):
            tensor = tensor.permute(0, 2, 3, 1)
        if name == "embed_tokens":
            tensor = pad_rows(tensor, embedding_rows)
        renamed[name] = tensor.contiguous()
    return renamed


def hugging_face_name(name: str) -> str:
    return ".".join(_FAIRSEQ_TO_HUGGING_FACE.get(word, word) for word in name.split("."))


def without_derived(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the buffers that follow from the sizes, and the copies of the tied embedding."""
    embedding = stored.get(EMBEDDING)
    for name in _TIED:
        if isinstance(embedding, Tensor) and name in stored and not torch.equal(stored[name], embedding):
            raise UserError(f"tensor {name} differs from {EMBEDDING}, and OFA ties them")
    return {name: tensor for name, tensor in stored.items() if name not in _TIED and not _DERIVED.fullmatch(str(name))}


def to_hugging_face(weights: Mapping[str, Tensor], code_grid: int) -> dict[str, Tensor]:
    """With the copies and buffers that the Hugging Face port expects to find."""
    tensors = {hugging_face_name(name): tensor.contiguous() for name, tensor in weights.items()}
    tensors |= dict.fromkeys(_TIED, tensors[EMBEDDING])
    for name in weights:
        if name.endswith("running_mean"):
            tensors[name.replace("running_mean", "num_batches_tracked")] = torch.tensor(0)
    position = torch.arange(UPSTREAM_POSITIONS)
    image_buckets = _image_buckets()
    for side in ("encoder", "decoder"):
        tensors[f"{side}.token_rp_bucket"] = text_bucket(position[:, None] - position)
        tensors[f"{side}.image_rp_bucket"] = image_buckets
    tensors["decoder.image_position_idx"] = _code_positions(code_grid)
    return tensors


def _image_buckets() -> Tensor:
    """The image table's row for each query and key, over the start token and then the largest grid's cells."""
    cell = torch.arange(MAX_GRID**2)
    y = cell // MAX_GRID
    x = cell % MAX_GRID
    dy = y[:, None] - y + MAX_GRID - 1
    dx = x[:, None] - x + MAX_GRID - 1
    buckets = torch.nn.functional.pad(dy * IMAGE_OFFSETS + dx, (1, 0, 1, 0))
    first_start_row = IMAGE_OFFSETS**2
    buckets[0] = first_start_row  # The start token as the query,
    buckets[:, 0] = first_start_row + 1  # as the key,
    buckets[0, 0] = first_start_row + 2  # and as both.
    return buckets


def _code_positions(code_grid: int) -> Tensor:
    """The position embedding's row for the start token and for each code, padded as the port pads it."""
    rows = [0]
    rows += [1 + y * MAX_GRID + x for y in range(code_grid) for x in range(code_grid)]
    return torch.tensor(rows + [UPSTREAM_POSITIONS] * _PORT_PADDING)
