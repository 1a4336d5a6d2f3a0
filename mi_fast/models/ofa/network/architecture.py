"""OFA's sizes, and the settings that belong to a set of weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from mi_fast.runtime.errors import UserError

PATCH_PX = 16  # The side of the square of pixels that one of the encoder's patches stands for.
CODE_PX = 8  # The same for one code of a generated picture.


@dataclass(frozen=True)
class Architecture:
    width: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    resnet_blocks: tuple[int, int, int]
    resnet_width: int = 64

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def scale(self) -> float:
        return (2 * self.head_width) ** -0.5


RESNETS = {"resnet50": (3, 4, 6), "resnet101": (3, 4, 23), "resnet152": (3, 8, 36)}
# pico and nano are not OFA's: they train on two cores.
SIZES = {
    "pico": Architecture(
        width=32, heads=2, encoder_layers=1, decoder_layers=1, resnet_blocks=(1, 1, 1), resnet_width=8
    ),
    "nano": Architecture(
        width=64, heads=4, encoder_layers=2, decoder_layers=2, resnet_blocks=(1, 1, 1), resnet_width=8
    ),
    "tiny": Architecture(width=256, heads=4, encoder_layers=4, decoder_layers=4, resnet_blocks=RESNETS["resnet50"]),
    "medium": Architecture(width=512, heads=8, encoder_layers=4, decoder_layers=4, resnet_blocks=RESNETS["resnet101"]),
    "base": Architecture(width=768, heads=12, encoder_layers=6, decoder_layers=6, resnet_blocks=RESNETS["resnet101"]),
    "large": Architecture(
        width=1024, heads=16, encoder_layers=12, decoder_layers=12, resnet_blocks=RESNETS["resnet152"]
    ),
    "huge": Architecture(
        width=1280, heads=16, encoder_layers=24, decoder_layers=12, resnet_blocks=RESNETS["resnet152"]
    ),
}


@dataclass(frozen=True)
class Variant:
    """Where the maths of some of OFA's checkpoints departs from that of the others."""

    imagenet_normalisation: bool = False  # Of the pixels, in place of a mean and a deviation of one half.
    interpolated_from: int | None = None  # A larger picture stretches the patch positions of this side, in pixels.
    entangled_encoder: bool = False  # Position embeddings are also added to the inputs.
    entangled_decoder: bool = False
    priming: Literal["none", "prev_output", "src"] = "none"  # Upstream's `prompt_type`: see `primer`.

    def primer(self, prompt: list[int]) -> list[int]:
        """What the decoder reads before a text answer: `<s>` alone, the prompt but for its `</s>`, or all of it."""
        return {"none": prompt[:1], "prev_output": prompt[:-1], "src": prompt}[self.priming]

    def in_words(self) -> list[str]:
        applies = {
            "ImageNet's normalisation": self.imagenet_normalisation,
            f"positions interpolated from {self.interpolated_from} px": self.interpolated_from,
            "positions added to the encoder's inputs": self.entangled_encoder,
            "positions added to the decoder's inputs": self.entangled_decoder,
            "a decoder that is primed with the prompt": self.priming != "none",
        }
        return [words for words, does in applies.items() if does]


@dataclass(frozen=True)
class Settings:
    """Released weights have their own image size, and omit a missing image. The other defaults are theirs."""

    architecture: Architecture
    image_size: int = 384
    bin_span: int = 512
    bins: int = 1000
    codes: int = 8192
    code_image_size: int = 128
    prompt_mode: Literal["instruction", "task_name"] = "instruction"
    missing_image: Literal["black", "omit"] = "black"
    # The names of studies' folders hold a digest of the `repr`, so it stays as it was before these two came.
    variant: Variant = field(default=Variant(), repr=False)
    doubles_leading_space: bool = field(default=False, repr=False)  # As models of format 1 were trained.

    @property
    def grid(self) -> int:
        """Patches along each side of a picture."""
        return ceil(self.image_size / PATCH_PX)

    @property
    def code_grid(self) -> int:
        return self.code_image_size // CODE_PX

    def describe(self) -> dict[str, Any]:
        """The settings that a user can change without changing the weights."""
        return {name: getattr(self, name) for name in ("image_size", "bin_span", "prompt_mode", "missing_image")}

    def in_words(self) -> str:
        missing = "a black picture" if self.missing_image == "black" else "no patches"
        facts = [f"pictures of {self.image_size} px", f"{missing} for a row without one", *self.variant.in_words()]
        return ", ".join(facts)


def checked_settings(stored: Mapping[str, Any]) -> Settings:
    try:
        return TypeAdapter(Settings).validate_python(stored)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise UserError(f"{key}: {fault['msg']}") from None
