"""Weights that no longer change, packed once for the CPU's products."""

import torch
from torch import Tensor, nn

from mi_fast.kernels import backend, native
from mi_fast.kernels.packed_weights import PackedWeights, pack
from mi_fast.models.ofa.network.layers import Projection
from mi_fast.models.ofa.network.resnet import ConvNorm
from mi_fast.runtime.errors import UserError

_PIXEL_CHANNELS = 3


def pack_layers(model: nn.Module, dtype: torch.dtype, *, int8: bool) -> None:
    """Packs every projection and convolution. Their plain weights are freed, unless something else reads them."""
    if int8 and not native.is_available():
        raise UserError("precision=int8 needs an x86 processor with AVX2, on Linux")
    if not int8 and backend.choose("linear", "cpu", dtype) != "native":
        return
    for name, module in model.named_modules():
        if isinstance(module, Projection):
            module.packed = pack(module.weight, dtype, int8=int8)
            if not name.endswith("kv_proj"):  # Absorbed cross-attention multiplies by parts of it.
                _free(module.weight)
        elif isinstance(module, ConvNorm):
            reads_pixels = module.kernel.shape[-1] == _PIXEL_CHANNELS  # Too little work to be worth the rounding.
            module.packed = pack(module.kernel, dtype, int8=int8 and not reads_pixels)
            _free(module.kernel)


def pack_embedding(embedding: Tensor, dtype: torch.dtype, *, int8: bool) -> PackedWeights | None:
    """Also where torch has the other products: on a CPU, only packed weights give fp32 logits from bf16."""
    needs_wide_logits = dtype == torch.bfloat16 and native.is_available()
    if int8 or needs_wide_logits or backend.choose("linear", "cpu", dtype) == "native":
        return pack(embedding, dtype, int8=int8)
    return None


def _free(weight: Tensor) -> None:
    weight.data = weight.new_empty(0)
