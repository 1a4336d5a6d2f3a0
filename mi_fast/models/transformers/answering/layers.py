"""Readies a model's layers for inference. On a CPU, linear ones take our own products, with packed weights."""

import os

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from mi_fast.kernels import backend, native
from mi_fast.kernels.packed_weights import pack
from mi_fast.kernels.product_native import multiply
from mi_fast.runtime.errors import UserError

_COLOURS = 3
_MOST_MEMORY_SHARE = 0.25  # The packed weights are a second copy, since some models read a layer's weights directly.


class _PackedProduct:
    def __init__(self, layer: nn.Linear, *, int8: bool, out_dtype: torch.dtype | None) -> None:
        self._weights = pack(layer.weight, layer.weight.dtype, int8=int8)
        self._bias = None if layer.bias is None else layer.bias.detach()
        self._out_dtype = out_dtype

    def __call__(self, x: Tensor) -> Tensor:
        out = multiply(x.reshape(-1, x.shape[-1]), self._weights, self._bias, out_dtype=self._out_dtype)
        return out.view(*x.shape[:-1], out.shape[-1])


def _has_room_for_a_copy(model: PreTrainedModel) -> bool:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return model.get_memory_footprint() <= _MOST_MEMORY_SHARE * memory


def pack_linear_layers(model: PreTrainedModel, *, int8: bool) -> None:
    """Changes nothing where torch's own products are the better choice, as on a GPU."""
    if int8 and not native.is_available():
        raise UserError("precision int8 needs an x86 processor with AVX2, under Linux")
    is_native = backend.choose("linear", model.device, model.dtype) == "native"
    if not int8 and not (is_native and _has_room_for_a_copy(model)):
        return
    head = model.get_output_embeddings()
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.dtype == model.dtype:
            # Logits in bf16 would often tie.
            out_dtype = torch.float32 if layer is head and layer.bias is None else None
            layer.forward = _PackedProduct(layer, int8=int8, out_dtype=out_dtype)  # type: ignore[assignment]


def _by_patch(layer: nn.Module, inputs: object, patches: Tensor) -> Tensor:
    return patches.contiguous(memory_format=torch.channels_last)


def lay_out_patches(model: PreTrainedModel) -> None:
    """A tower transposes what its first convolution gives, and every later sum would keep those slow strides."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and layer.in_channels == _COLOURS and layer.stride == layer.kernel_size:
            layer.register_forward_hook(_by_patch)
