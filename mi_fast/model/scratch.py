"""Initial weights for training from scratch."""

import torch
from torch import Tensor

from mi_fast.model.architecture import SIZES, Architecture, Settings
from mi_fast.model.bundle import Bundle, weight_shapes
from mi_fast.model.layouts import EMBEDDING
from mi_fast.runtime.errors import UserError
from mi_fast.tokens.vocabulary import Vocabulary

PREFIX = "scratch:"
_BIN_SMOOTHNESS = 0.04  # As a share of the picture's side.


def scratch_size(model: str) -> Architecture | None:
    """The size that `scratch:<size>` names, or None for any other model."""
    if not model.startswith(PREFIX):
        return None
    if (size := SIZES.get(model.removeprefix(PREFIX))) is None:
        raise UserError(f"model={model}: the sizes are {', '.join(SIZES)}")
    return size


def _initial(name: str, shape: torch.Size, generator: torch.Generator) -> Tensor:
    if name.endswith(("bias", "running_mean")) or "rel_pos_table" in name:
        return torch.zeros(shape)
    if len(shape) == 1:
        # Small gains where a branch ends keep a deep network near the identity at first.
        return torch.full(shape, 0.2 if name.endswith(("bn3.weight", "attn_ln.weight")) else 1.0)
    return torch.randn(shape, generator=generator) * shape[1:].numel() ** -0.5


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
    return Bundle(weights, settings, vocabulary)
