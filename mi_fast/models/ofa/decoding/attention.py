"""Reads from the encoder how much a prompt's text attends to each patch of its picture."""

from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from mi_fast.models.ofa.batches.batch import Prompts
from mi_fast.models.ofa.network.encoder import EncoderLayer
from mi_fast.models.ofa.network.ofa import OFA


def _layer_attention(layer: EncoderLayer, qkv: Tensor, bias: Tensor, starts: list[int], patches: int) -> Tensor:
    """[prompts, heads, patches]. `qkv` is the layer's projection of all prompts. Each has its patches first."""
    attention = layer.self_attn
    queries, keys, _ = qkv.unflatten(1, (3, attention.heads, -1)).permute(1, 2, 0, 3)  # Each [heads, tokens, width].
    weights = []
    for first, end in pairwise(starts):
        length = end - first
        text_queries = queries[:, first + patches : end].float()
        own_keys = keys[:, first:end].float()
        scores = attention.scale * text_queries @ own_keys.mT
        scores += bias[:, patches:length, :length]
        on_patches = scores.softmax(dim=-1)[:, :, :patches]
        weights.append(on_patches.mean(dim=1))
    return torch.stack(weights)


def patch_attention(model: OFA, features: Tensor, prompts: Prompts) -> Tensor:
    """fp32 [prompts, layers, heads, patches]: each patch's weight, averaged over the prompt's text tokens.

    Every prompt must have a picture. The fused op never holds its weights, so the text queries' rows are computed
    again here, for one prompt and layer at a time.
    """
    starts = prompts.starts.tolist()
    projections: list[Tensor] = []
    by_layer: list[Tensor] = []

    def keep_projection(module: nn.Module, inputs: object, qkv: Tensor) -> None:
        projections.append(qkv)

    def measure(layer: EncoderLayer, inputs: tuple[Any, ...], output: object) -> None:
        _, _, absolute_bias, _ = inputs
        bias = layer.bias(absolute_bias, prompts.grid)
        by_layer.append(_layer_attention(layer, projections.pop(), bias, starts, patches=prompts.grid**2))

    with ExitStack() as hooks, torch.inference_mode():
        for layer in model.parts(EncoderLayer):
            hooks.enter_context(layer.self_attn.qkv_proj.register_forward_hook(keep_projection))
            hooks.enter_context(layer.register_forward_hook(measure))
        model.encode(features, prompts)
        return torch.stack(by_layer, dim=1)
