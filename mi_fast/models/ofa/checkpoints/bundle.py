"""Everything that makes a model usable: weights, settings, vocabulary and templates."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mi_fast.data.instructions import SavedTasks
from mi_fast.kernels.position_bias import MAX_GRID
from mi_fast.models.ofa.checkpoints.layouts import from_fairseq, to_fairseq
from mi_fast.models.ofa.network.architecture import CODE_PX, PATCH_PX, Settings, Variant
from mi_fast.models.ofa.network.ofa import OFA
from mi_fast.models.ofa.tokens.boxes import BinGrid
from mi_fast.models.ofa.tokens.codec import MAX_TEXT_TOKENS, Codec
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.models.ofa.tokens.vqgan import VQGAN
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.tensor_files import shapes_only

_MAX_CODE_GRID = 32  # The decoder has positions for 1,024 codes.


def empty_model(settings: Settings, vocabulary_size: int) -> OFA:
    with shapes_only():
        return OFA(settings, vocabulary_size)


def weight_shapes(settings: Settings, vocabulary_size: int) -> dict[str, Tensor]:
    """Tensors without data, by fairseq name."""
    return to_fairseq(empty_model(settings, vocabulary_size).state_dict(), vocabulary_size)


@dataclass(frozen=True)
class Bundle:
    weights: dict[str, Tensor]  # By fairseq name.
    settings: Settings
    vocabulary: Vocabulary
    instructions: SavedTasks = field(default_factory=dict)
    vqgan: VQGAN | None = None
    is_released: bool = False  # Whether it comes from one of OFA's own layouts, whose users cannot see its settings.

    def __post_init__(self) -> None:
        settings = self.settings
        if not PATCH_PX <= settings.image_size <= PATCH_PX * MAX_GRID:
            raise UserError(f"image_size={settings.image_size} is outside OFA's {PATCH_PX} to {PATCH_PX * MAX_GRID}")
        if settings.code_image_size % CODE_PX or not 1 <= settings.code_grid <= _MAX_CODE_GRID:
            raise UserError(
                f"code_image_size={settings.code_image_size} must be a multiple of {CODE_PX}, "
                f"up to {CODE_PX * _MAX_CODE_GRID}"
            )
        if self.vqgan and self.vqgan.codes != settings.codes:
            raise UserError(f"the VQ-GAN has {self.vqgan.codes:,} codes, and the model's vocabulary {settings.codes:,}")
        first_size = settings.variant.interpolated_from
        if first_size is not None and first_size < PATCH_PX:
            raise UserError(f"positions cannot be interpolated from {first_size} px, which is less than a patch")

    @property
    def bin_grid(self) -> BinGrid:
        return BinGrid(self.settings.image_size, self.settings.bin_span, self.settings.bins)

    def codec(self, image_codes: Callable[[str], np.ndarray] | None, max_prompt_tokens: int = MAX_TEXT_TOKENS) -> Codec:
        doubles = self.settings.doubles_leading_space
        return Codec(self.vocabulary, self.bin_grid, image_codes, max_prompt_tokens, doubles_leading_space=doubles)

    def overridden(self, vqgan: str | PathLike[str] | None = None, **settings: Any) -> "Bundle":
        """Values of None leave a setting as it is."""
        given = {name: value for name, value in settings.items() if value is not None}
        coder = VQGAN.read(Path(vqgan)) if vqgan else self.vqgan
        bundle = replace(self, settings=replace(self.settings, **given), vqgan=coder)
        if bundle.bin_grid != self.bin_grid:  # Weights that come with too large a size still serve for text.
            bundle.bin_grid.check_covers_picture()
        return bundle

    def say_settings(self, name: str) -> None:
        if self.is_released:
            say(f"{name} runs with {self.settings.in_words()}.")

    def fingerprint(self) -> str:
        """Of the weights, and of the variant, under which the same weights are another model."""
        variant = self.settings.variant
        checksum = 0 if variant == Variant() else zlib.crc32(repr(variant).encode())
        for _, tensor in sorted(self.weights.items()):
            checksum = zlib.crc32(tensor.contiguous().numpy().data, checksum)
        return f"{checksum:08x}"

    def build(self) -> OFA:
        """An fp32 model on the CPU. It may share memory with `weights`."""
        model = empty_model(self.settings, self.vocabulary.size)
        state = from_fairseq(self.weights, model.state_dict(), len(model.embed_tokens))
        model.load_state_dict({name: tensor.float() for name, tensor in state.items()}, assign=True)
        return model
