"""OFA's sizes, and the settings that belong to a set of weights."""

from dataclasses import dataclass
from math import ceil
from typing import Any, Literal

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
class Settings:
    """The defaults are those of OFA's released weights."""

    architecture: Architecture
    image_size: int = 384
    bin_span: int = 512
    bins: int = 1000
    codes: int = 8192
    code_image_size: int = 128
    prompt_mode: Literal["instruction", "task_name"] = "instruction"
    missing_image: Literal["black", "omit"] = "black"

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
