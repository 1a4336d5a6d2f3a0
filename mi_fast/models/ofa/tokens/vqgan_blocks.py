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
        return self.resolution >> level in self.attn_resolutions


def _norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(32, channels, eps=1e-6)


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = _norm(inputs), _conv(inputs, outputs)
        self.norm2, self.conv2 = _norm(outputs), _conv(outputs, outputs)
        self.nin_shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.nin_shortcut(x) + self.conv2(F.silu(self.norm2(self.conv1(F.silu(self.norm1(x))))))


class PixelAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = _norm(channels)
        self.q, self.k, self.v, self.proj_out = (nn.Conv2d(channels, channels, 1) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        q, k, v = (conv(normed).flatten(2).mT[:, None] for conv in (self.q, self.k, self.v))
        return x + self.proj_out(F.scaled_dot_product_attention(q, k, v).mT.reshape(x.shape))


class Resample(nn.Module):
    def __init__(self, channels: int, up: bool) -> None:
        super().__init__()
        self.up = up
        self.conv = _conv(channels, channels) if up else nn.Conv2d(channels, channels, 3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.interpolate(x, scale_factor=2.0) if self.up else F.pad(x, (0, 1, 0, 1)))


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
    middle.block_1, middle.attn_1 = Residual(channels, channels), PixelAttention(channels)
    middle.block_2 = Residual(channels, channels)
    return middle


def encoder(shape: Shape) -> nn.Sequential:
    widths = [shape.ch * factor for factor in shape.ch_mult]
    levels = [
        Level(inputs, width, shape.num_res_blocks, shape.attends(index))
        for index, (inputs, width) in enumerate(zip([shape.ch, *widths], widths))
    ]
    for level, width in zip(levels[:-1], widths):
        level.downsample = Resample(width, up=False)
    stack = nn.Sequential()
    stack.conv_in, stack.down, stack.mid = _conv(3, shape.ch), nn.Sequential(*levels), _middle(widths[-1])
    stack.norm_out, stack.activation = _norm(widths[-1]), nn.SiLU()
    stack.conv_out = _conv(widths[-1], shape.z_channels)
    return stack


def decoder(shape: Shape) -> nn.Sequential:
    widths = [shape.ch * factor for factor in shape.ch_mult]
    up = nn.Sequential()
    for index, inputs in reversed(list(enumerate([*widths[1:], widths[-1]]))):
        level = Level(inputs, widths[index], shape.num_res_blocks + 1, shape.attends(index))
        if index:
            level.upsample = Resample(widths[index], up=True)
        up.add_module(str(index), level)
    stack = nn.Sequential()
    stack.conv_in, stack.mid, stack.up = _conv(shape.z_channels, widths[-1]), _middle(widths[-1]), up
    stack.norm_out, stack.activation, stack.conv_out = _norm(widths[0]), nn.SiLU(), _conv(widths[0], 3)
    return stack
