"""OFA's sizes, and the settings that belong to a set of weights."""

from dataclasses import dataclass
from typing import Any, Literal

PATCH_PX = 16
CODE_PX = 8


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
    "pico": Architecture(32, 2, 1, 1, (1, 1, 1), resnet_width=8),
    "nano": Architecture(64, 4, 2, 2, (1, 1, 1), resnet_width=8),
    "tiny": Architecture(256, 4, 4, 4, RESNETS["resnet50"]),
    "medium": Architecture(512, 8, 4, 4, RESNETS["resnet101"]),
    "base": Architecture(768, 12, 6, 6, RESNETS["resnet101"]),
    "large": Architecture(1024, 16, 12, 12, RESNETS["resnet152"]),
    "huge": Architecture(1280, 16, 24, 12, RESNETS["resnet152"]),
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
        return -(-self.image_size // PATCH_PX)

    @property
    def code_grid(self) -> int:
        return self.code_image_size // CODE_PX

    def describe(self) -> dict[str, Any]:
        """The settings that a user can change without changing the weights."""
        return {name: getattr(self, name) for name in ("image_size", "bin_span", "prompt_mode", "missing_image")}
