"""Initial weights for training from scratch."""

import torch
from torch import Tensor

from mi_fast.models.ofa.checkpoints.bundle import Bundle, weight_shapes
from mi_fast.models.ofa.checkpoints.layouts import EMBEDDING
from mi_fast.models.ofa.network.architecture import SIZES, Architecture, Settings
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.runtime.errors import UserError

PREFIX = "scratch:"
_BIN_SMOOTHNESS = 0.04  # As a share of the picture's side.
_STRONG_BIAS = 5.0  # Enough for one token to outweigh a short prompt.

# By the end of a name; the first match counts. Small gains where a branch ends keep a deep network near the identity.
_GAINS = {
    "bn3.weight": 0.2,
    "attn_ln.weight": 0.5,
    "fc2.weight": 0.2,
    "q_proj.weight": 1.4,
    "image_proj.weight": 2.0,
    "decoder.layer_norm.weight": 1.5,
}
# Calibration undoes a kernel's scale, so a larger one only moves more slowly. At the transformer's pace the kernels
# would soon leave their frozen BatchNorm statistics behind.
_KERNEL_GAIN = 3.0


def scratch_size(model: str) -> Architecture | None:
    """The size that `scratch:<size>` names, or None for any other model."""
    if not model.startswith(PREFIX):
        return None
    if (size := SIZES.get(model.removeprefix(PREFIX))) is None:
        raise UserError(f"model={model}: the sizes are {', '.join(SIZES)}")
    return size


def _gain(name: str, shape: torch.Size) -> float:
    for ending, gain in _GAINS.items():
        if name.endswith(ending):
            return gain
    is_kernel = len(shape) == 4
    return _KERNEL_GAIN if is_kernel else 1.0


def _initial(name: str, shape: torch.Size, generator: torch.Generator) -> Tensor:
    if name.endswith(("bias", "running_mean", "pos_q_linear.weight")) or "rel_pos_table" in name:
        return torch.zeros(shape)
    gain = _gain(name, shape)
    if len(shape) == 1:
        return torch.full(shape, gain)
    if name.endswith(("q_proj.weight", "v_proj.weight")):
        return torch.nn.init.orthogonal_(torch.empty(shape), gain, generator).contiguous()
    fan_in = shape[1:].numel()
    return torch.randn(shape, generator=generator) * gain * fan_in**-0.5


def _start_as_lookups(weights: dict[str, Tensor]) -> None:
    """Attention starts by finding states like the query's and passing them on. Random weights learn that slowly."""
    blocks = [name.removesuffix("q_proj.weight") for name in weights if name.endswith(".q_proj.weight")]
    for block in blocks:
        weights[f"{block}k_proj.weight"].copy_(weights[f"{block}q_proj.weight"])
        weights[f"{block}out_proj.weight"].copy_(weights[f"{block}v_proj.weight"].T)


def _start_with_word_order(weights: dict[str, Tensor]) -> None:
    """Only the attention bias knows the order of tokens, so half of a first layer's heads each read an earlier one."""
    for name, table in weights.items():
        if "token_rel_pos_table" not in name:
            continue
        rows, heads = table.shape
        itself = rows // 2  # The row for a distance of 0. The rows after it are for earlier and earlier tokens.
        if name.startswith("encoder."):
            table[itself] = -_STRONG_BIAS  # Or a lookup would find little but the word itself.
        is_first_layer = name.endswith(".0.weight")
        if is_first_layer:
            for head in range(heads // 2):
                table[itself + 1 + head, head] = _STRONG_BIAS


def _smoothed(rows: Tensor) -> Tensor:
    """Neighbouring bins start alike, so that what is learnt about one carries over to the next."""
    place = torch.linspace(0, 1, len(rows))
    mixing = torch.exp(-0.5 * ((place[:, None] - place) / _BIN_SMOOTHNESS) ** 2)
    return torch.nn.functional.normalize(mixing, dim=1) @ rows


def scratch_bundle(settings: Settings, vocabulary: Vocabulary, seed: int) -> Bundle:
    generator = torch.Generator().manual_seed(seed)
    shapes = weight_shapes(settings, vocabulary.size)
    weights = {name: _initial(name, tensor.shape, generator) for name, tensor in shapes.items()}
    weights[EMBEDDING][vocabulary.first_bin :] = _smoothed(weights[EMBEDDING][vocabulary.first_bin :])
    _start_as_lookups(weights)
    _start_with_word_order(weights)
    return Bundle(weights, settings, vocabulary)
