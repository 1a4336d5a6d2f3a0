"""The bottleneck ResNet that turns a picture into patches: a stem and three stages, stride 16, channels last."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mi_fast.kernels.conv_epilogue import conv_epilogue
from mi_fast.kernels.convolution import convolution
from mi_fast.kernels.packed_weights import PackedWeights

EPS = 1e-5
MOMENTUM = 0.1

Affines = dict["ConvNorm", tuple[Tensor | None, Tensor]] | None  # Each frozen BatchNorm's scale and shift.


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


class ConvNorm(nn.Module):
    """A convolution and its BatchNorm."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, inputs: int, outputs: int, side: int, stride: int = 1) -> None:
        super().__init__()
        self.stride, self.momentum = stride, MOMENTUM
        # Contiguous in this order, because DeepSpeed cannot flatten a channels-last parameter.
        self.kernel = nn.Parameter(torch.empty(outputs, side, side, inputs))
        self.weight = nn.Parameter(torch.empty(outputs))
        self.bias = nn.Parameter(torch.empty(outputs))
        self.register_buffer("running_mean", torch.empty(outputs))
        self.register_buffer("running_var", torch.empty(outputs))
        self.packed: PackedWeights | None = None  # Takes the place of `kernel` in inference on a CPU.

    def shift(self, affines: Affines) -> Tensor:
        return affines[self][1] if affines else self.bias

    def forward(
        self, x: Tensor, affines: Affines, shift: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        """With a `shift`, the sum with it and the residual goes through a ReLU. Without, nothing is added."""
        if affines is not None:
            scale, _ = affines[self]
            kernel = self.kernel if scale is None else self.kernel * scale[:, None, None, None]
            return convolution(x, self.packed or kernel, self.stride, shift, residual)
        weight = _widened(self.weight)
        statistics = self.running_mean, self.running_var
        x = convolution(x, self.kernel, self.stride)
        x = F.batch_norm(x, *statistics, weight, torch.zeros_like(weight), True, self.momentum, EPS)
        return x if shift is None else conv_epilogue(x, shift, residual)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.unit1 = ConvNorm(inputs, width, 1)
        self.unit2 = ConvNorm(width, width, 3, stride)
        self.unit3 = ConvNorm(width, 4 * width, 1)
        self.downsample = ConvNorm(inputs, 4 * width, 1, stride) if inputs != 4 * width else None

    def forward(self, x: Tensor, affines: Affines) -> Tensor:
        branch = x
        for unit in (self.unit1, self.unit2):
            branch = unit(branch, affines, unit.shift(affines))
        shift = self.unit3.shift(affines)
        if self.downsample is not None:
            x = self.downsample(x, affines)
            shift = shift + self.downsample.shift(affines)
        return self.unit3(branch, affines, shift, residual=x)


class ResNet(nn.Module):
    """BatchNorm uses its stored statistics, folded into the kernels, unless `live_statistics` is set in training."""

    def __init__(self, blocks: tuple[int, int, int], width: int) -> None:
        super().__init__()
        self.live_statistics = self.recompute = self._is_folded = False
        self.unit1 = ConvNorm(3, width, 7, 2)
        self.stages = nn.ModuleList()
        self.channels = width
        for level, count in enumerate(blocks):
            stage = nn.ModuleList()
            for index in range(count):
                stage.append(Bottleneck(self.channels, width << level, 2 if level and not index else 1))
                self.channels = 4 * width << level
            self.stages.append(stage)
        self.units = [module for module in self.modules() if isinstance(module, ConvNorm)]

    def _affines(self) -> dict[ConvNorm, tuple[Any, Tensor]]:
        if self._is_folded:
            return {unit: (None, unit.bias) for unit in self.units}
        # For all units at once: one by one it would be a thousand tiny kernels.
        weight, bias, mean, variance = (
            torch.cat([getattr(unit, name) for unit in self.units])
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        scale = (weight * torch.rsqrt(variance + EPS)).to(weight.dtype)
        shift = (bias - mean * scale).to(weight.dtype)
        sizes = [len(unit.running_mean) for unit in self.units]
        return dict(zip(self.units, zip(scale.split(sizes), shift.split(sizes))))

    @torch.no_grad()
    def fold(self) -> None:
        """Folds BatchNorm in for good. The weights then serve inference only."""
        for unit, (scale, shift) in self._affines().items():
            unit.kernel.data, unit.bias.data = unit.kernel * scale[:, None, None, None], shift.clone()
        self._is_folded = True

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        """Sets the stored statistics to those of `images`."""
        for unit in self.units:
            unit.momentum = 1.0
        self._run(images, None)
        for unit in self.units:
            unit.momentum = MOMENTUM

    def forward(self, images: Tensor) -> Tensor:
        """uint8 [images, side, side, 3], or floats in [-1, 1] of that shape, to [images, patches, channels]."""
        return self._run(images, None if self.training and self.live_statistics else self._affines())

    def _run(self, images: Tensor, affines: Affines) -> Tensor:
        if images.dtype == torch.uint8:
            images = images / 127.5 - 1
        x = self.unit1(images.to(self.unit1.kernel.dtype).permute(0, 3, 1, 2), affines)
        # The maximum commutes with the shift and ReLU.
        x = conv_epilogue(F.max_pool2d(x, 3, 2, 1), self.unit1.shift(affines), None)
        # Running a block again would update live statistics twice.
        recompute = self.recompute and affines is not None and torch.is_grad_enabled()
        for stage in self.stages:
            for block in stage.children():
                x = checkpoint(block, x, affines, use_reentrant=False) if recompute else block(x, affines)
        return x.permute(0, 2, 3, 1).flatten(1, 2)
