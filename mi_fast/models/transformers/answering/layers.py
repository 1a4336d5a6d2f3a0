"""Readies a model's layers for inference. On a CPU, linear ones take our own products, with packed weights."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel, activations

from mi_fast.kernels import backend, native
from mi_fast.kernels.checks import tracks_gradients
from mi_fast.kernels.lookup_native import Tabulated
from mi_fast.kernels.packed_weights import pack
from mi_fast.kernels.product_native import multiply
from mi_fast.models.transformers.answering import attention
from mi_fast.models.transformers.reading import quietly
from mi_fast.runtime.errors import UserError

_COLOURS = 3
_GELUS = (
    nn.GELU,
    activations.GELUActivation,
    activations.GELUTanh,
    activations.NewGELUActivation,
    activations.QuickGELUActivation,
)
_MOST_MEMORY_SHARE = 0.25  # The packed weights are a second copy, since some models read a layer's weights directly.


def ready_whole_model(model: PreTrainedModel, *, int8: bool) -> None:
    _use_our_attention(model, {"": model.config} | _part_configs(model))
    _pack_linear_layers(model, model.modules(), int8=int8)
    _lay_out_patches(model.modules())
    _tabulate_gelus(model, model.modules())


def ready_frozen_tower(model: PreTrainedModel, trained: nn.Module) -> None:
    """Readies all that is outside `trained`, which is the language model."""
    text_config = model.config.get_text_config()
    _use_our_attention(model, {name: part for name, part in _part_configs(model).items() if part is not text_config})
    frozen = set(model.modules()) - set(trained.modules())
    _pack_linear_layers(model, frozen, int8=False)
    _lay_out_patches(frozen)
    _tabulate_gelus(model, frozen)


def _part_configs(model: PreTrainedModel) -> dict[str, Any]:
    return {name: getattr(model.config, name) for name in model.config.sub_configs}


def _use_our_attention(model: PreTrainedModel, parts: Mapping[str, Any]) -> None:
    """In those parts of the model, and only where it stands in for the library's usual one."""
    attention.register()
    own = {name: part._attn_implementation for name, part in parts.items() if part}
    wanted = {name: attention.NAME if kind == attention.LIBRARY_NAME else kind for name, kind in own.items()}
    with quietly():  # A part that cannot change its attention keeps it, and the trial notices.
        model.set_attn_implementation(wanted)


class _PackedProduct:
    def __init__(self, layer: nn.Linear, *, int8: bool, out_dtype: torch.dtype | None) -> None:
        self._plain_weight = layer.weight
        self._weights = pack(layer.weight, layer.weight.dtype, int8=int8)
        self._bias = None if layer.bias is None else layer.bias.detach()
        self._out_dtype = out_dtype

    def __call__(self, x: Tensor) -> Tensor:
        if tracks_gradients(x):  # Packed weights pass no gradient on.
            return F.linear(x, self._plain_weight, self._bias)
        out = multiply(x.reshape(-1, x.shape[-1]), self._weights, self._bias, out_dtype=self._out_dtype)
        return out.view(*x.shape[:-1], out.shape[-1])


def _has_room_for_a_copy(model: PreTrainedModel) -> bool:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return model.get_memory_footprint() <= _MOST_MEMORY_SHARE * memory


def _pack_linear_layers(model: PreTrainedModel, layers: Iterable[nn.Module], *, int8: bool) -> None:
    """Changes nothing where torch's own products are the better choice, as on a GPU."""
    if int8 and not native.is_available():
        raise UserError("precision int8 needs an x86 processor with AVX2, under Linux")
    is_native = backend.choose("linear", model.device, model.dtype) == "native"
    if not int8 and not (is_native and _has_room_for_a_copy(model)):
        return
    head = model.get_output_embeddings()
    for layer in layers:
        if type(layer) is nn.Linear and layer.weight.dtype == model.dtype:
            # Logits in bf16 would often tie.
            out_dtype = torch.float32 if layer is head and layer.bias is None else None
            layer.forward = _PackedProduct(layer, int8=int8, out_dtype=out_dtype)  # type: ignore[assignment]


def _by_patch(layer: nn.Module, inputs: object, patches: Tensor) -> Tensor:
    return patches.contiguous(memory_format=torch.channels_last)


def _lay_out_patches(layers: Iterable[nn.Module]) -> None:
    """A tower transposes what its first convolution gives, and every later sum would keep those slow strides."""
    for layer in layers:
        if isinstance(layer, nn.Conv2d) and layer.in_channels == _COLOURS and layer.stride == layer.kernel_size:
            layer.register_forward_hook(_by_patch)


def _tabulate_gelus(model: PreTrainedModel, layers: Iterable[nn.Module]) -> None:
    """On a CPU they would take a tenth of a vision tower's time."""
    if model.dtype != torch.bfloat16 or backend.choose("gelu_norm", model.device, model.dtype) != "native":
        return
    for layer in layers:
        if type(layer) in _GELUS:
            layer.forward = Tabulated(layer.forward)
