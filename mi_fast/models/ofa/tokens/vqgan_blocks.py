"""The convolutional encoder and decoder of a taming-transformers VQ-GAN, under its tensor names."""

import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor, nn


class Shape(BaseModel):
    """The `ddconfig` of the checkpoint's YAML file."""

    z_channels: int
    resolution: int
    ch: int
    ch_mult: list[int]
    num_res_blocks: int
    attn_resolutions: list[int]

    def attends(self, level: int) -> bool:
        return (self.resolution >> level) in self.attn_resolutions


def _norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(32, channels, eps=1e-6)


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm1 = _norm(inputs)
        self.conv1 = _conv(inputs, outputs)
        self.norm2 = _norm(outputs)
        self.conv2 = _conv(outputs, outputs)
        self.nin_shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.conv1(F.silu(self.norm1(x)))
        hidden = self.conv2(F.silu(self.norm2(hidden)))
        return self.nin_shortcut(x) + hidden


class PixelAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = _norm(channels)
        self.q = nn.Conv2d(channels, channels, 1)
        self.k = nn.Conv2d(channels, channels, 1)
        self.v = nn.Conv2d(channels, channels, 1)
        self.proj_out = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        # Each is [images, one head, pixels, channels].
        q, k, v = (conv(normed).flatten(2).mT[:, None] for conv in (self.q, self.k, self.v))
        attended = F.scaled_dot_product_attention(q, k, v)
        return x + self.proj_out(attended.mT.reshape(x.shape))


class Resample(nn.Module):
    def __init__(self, channels: int, up: bool) -> None:
        super().__init__()
        self.up = up
        self.conv = _conv(channels, channels) if up else nn.Conv2d(channels, channels, 3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        if self.up:
            return self.conv(F.interpolate(x, scale_factor=2.0))
        return self.conv(F.pad(x, (0, 1, 0, 1)))  # At the right and the bottom only, as the weights were trained.


class Level(nn.Module):
    def __init__(self, inputs: int, outputs: int, blocks: int, attends: bool) -> None:
        super().__init__()
        self.block = nn.ModuleList(Residual(outputs if index else inputs, outputs) for index in range(blocks))
        self.attn = nn.ModuleList(PixelAttention(outputs) if attends else nn.Identity() for _ in range(blocks))
        self.downsample: nn.Module = nn.Identity()
        self.upsample: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        for block, attention in zip(self.block, self.attn):
            x = attention(block(x))
        return self.upsample(self.downsample(x))


def _middle(channels: int) -> nn.Sequential:
    middle = nn.Sequential()
    middle.block_1 = Residual(channels, channels)
    middle.attn_1 = PixelAttention(channels)
    middle.block_2 = Residual(channels, channels)
    return middle


def encoder(shape: Shape) -> nn.Sequential:
    widths = [shape.ch * factor for factor in shape.ch_mult]
    levels = []
    inputs = shape.ch
    for index, width in enumerate(widths):
        levels.append(Level(inputs, width, blocks=shape.num_res_blocks, attends=shape.attends(index)))
        inputs = width
    for level, width in zip(levels[:-1], widths):
        level.downsample = Resample(width, up=False)
    stack = nn.Sequential()
    stack.conv_in = _conv(3, shape.ch)
    stack.down = nn.Sequential(*levels)
    stack.mid = _middle(widths[-1])
    stack.norm_out = _norm(widths[-1])
    stack.activation = nn.SiLU()
    stack.conv_out = _conv(widths[-1], shape.z_channels)
    return stack


def decoder(shape: Shape) -> nn.Sequential:
    widths = [shape.ch * factor for factor in shape.ch_mult]
    up = nn.Sequential()
    inputs = widths[-1]
    for index in reversed(range(len(widths))):  # The levels keep the encoder's numbers, and run from the last.
        width = widths[index]
        level = Level(inputs, width, blocks=shape.num_res_blocks + 1, attends=shape.attends(index))
        if index > 0:
            level.upsample = Resample(width, up=True)
        up.add_module(str(index), level)
        inputs = width
    stack = nn.Sequential()
    stack.conv_in = _conv(shape.z_channels, widths[-1])
    stack.mid = _middle(widths[-1])
    stack.up = up
    stack.norm_out = _norm(widths[0])
    stack.activation = nn.SiLU()
    stack.conv_out = _conv(widths[0], 3)
    return stack
