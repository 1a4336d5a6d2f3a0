"""The bottleneck ResNet that turns a picture into patches: a stem and three stages, stride 16, channels last."""

from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mi_fast.kernels.bottlenecks import Block, Unit, bottlenecks
from mi_fast.kernels.checks import at_least_fp32
from mi_fast.kernels.conv_epilogue import conv_epilogue
from mi_fast.kernels.convolution import convolution
from mi_fast.kernels.packed_weights import PackedWeights
from mi_fast.kernels.pool_epilogue import pool_epilogue
from mi_fast.kernels.scale_weights import reference as scale_plainly
from mi_fast.kernels.scale_weights import scale_weights

EPS = 1e-5
MOMENTUM = 0.1

_IMAGENET_MEANS = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATIONS = (0.229, 0.224, 0.225)


class ConvNorm(nn.Module):
    """A convolution and its BatchNorm."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, inputs: int, outputs: int, side: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.momentum = MOMENTUM
        # Contiguous in this order, because DeepSpeed cannot flatten a channels-last parameter.
        self.kernel = nn.Parameter(torch.empty(outputs, side, side, inputs))
        self.weight = nn.Parameter(torch.empty(outputs))
        self.bias = nn.Parameter(torch.empty(outputs))
        self.register_buffer("running_mean", torch.empty(outputs))
        self.register_buffer("running_var", torch.empty(outputs))
        self.packed: PackedWeights | None = None  # Takes the place of `kernel` in inference on a CPU.

    def with_live_statistics(self, x: Tensor) -> Tensor:
        """Normalises by the batch and updates the stored statistics. The caller's epilogue adds `bias`."""
        weight = self.weight.to(at_least_fp32(self.weight.dtype))
        return F.batch_norm(
            convolution(x, self.kernel, self.stride),
            self.running_mean,
            self.running_var,
            weight=weight,
            bias=torch.zeros_like(weight),
            training=True,
            momentum=self.momentum,
            eps=EPS,
        )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.unit1 = ConvNorm(inputs, width, side=1)
        self.unit2 = ConvNorm(width, width, side=3, stride=stride)
        self.unit3 = ConvNorm(width, 4 * width, side=1)
        self.downsample = ConvNorm(inputs, 4 * width, side=1, stride=stride) if inputs != 4 * width else None

    def folded(self, units: Mapping[ConvNorm, Unit]) -> Block:
        widen = units[self.unit3]
        shortcut = None
        if self.downsample is not None:
            shortcut, shortcut_shift = units[self.downsample]
            widen = Unit(widen.kernel, widen.shift + shortcut_shift)
        return Block(
            narrow=units[self.unit1],
            spatial=units[self.unit2],
            widen=widen,
            shortcut=shortcut,
            stride=self.unit2.stride,
        )

    def with_live_statistics(self, x: Tensor) -> Tensor:
        branch = x
        for unit in (self.unit1, self.unit2):
            branch = conv_epilogue(unit.with_live_statistics(branch), unit.bias)
        shift: Tensor = self.unit3.bias
        if self.downsample is not None:
            x = self.downsample.with_live_statistics(x)
            shift = shift + self.downsample.bias
        return conv_epilogue(self.unit3.with_live_statistics(branch), shift, residual=x)


class ResNet(nn.Module):
    """BatchNorm uses its stored statistics, folded into the kernels, unless `live_statistics` is set in training."""

    def __init__(self, blocks: tuple[int, int, int], width: int, *, imagenet_normalisation: bool = False) -> None:
        super().__init__()
        self.imagenet_normalisation = imagenet_normalisation
        self.live_statistics = False
        self.recompute = False
        self._is_folded = False
        self.unit1 = ConvNorm(inputs=3, outputs=width, side=7, stride=2)
        self.stages = nn.ModuleList()
        self.channels = width
        for level, count in enumerate(blocks):
            stage = nn.ModuleList()
            stage_width = width * 2**level
            for index in range(count):
                stride = 2 if level > 0 and index == 0 else 1
                stage.append(Bottleneck(self.channels, stage_width, stride))
                self.channels = 4 * stage_width
            self.stages.append(stage)
        self.units = [module for module in self.modules() if isinstance(module, ConvNorm)]
        self._blocks = [module for module in self.modules() if isinstance(module, Bottleneck)]

    def _folded_units(self, scale_kernels: Callable[..., list[Tensor]] = scale_weights) -> dict[ConvNorm, Unit]:
        """Each convolution with its BatchNorm's stored statistics folded in."""
        if self._is_folded:
            return {unit: Unit(unit.packed or unit.kernel, unit.bias) for unit in self.units}
        # For all units at once: one by one it would be a thousand tiny kernels.
        weight = torch.cat([unit.weight for unit in self.units])
        bias = torch.cat([unit.bias for unit in self.units])
        mean = torch.cat([unit.running_mean for unit in self.units])
        variance = torch.cat([unit.running_var for unit in self.units])
        scale = (weight * torch.rsqrt(variance + EPS)).to(weight.dtype)
        shift = (bias - mean * scale).to(weight.dtype)
        sizes = [len(unit.running_mean) for unit in self.units]
        kernels = scale_kernels([unit.kernel.flatten(1) for unit in self.units], scale.split(sizes))
        return {
            unit: Unit(kernel.view_as(unit.kernel), unit_shift)
            for unit, kernel, unit_shift in zip(self.units, kernels, shift.split(sizes))
        }

    @torch.no_grad()
    def fold(self) -> None:
        """Folds BatchNorm in for good. The weights then serve inference only."""
        # The weights are still on the host, whichever device and back end will run them.
        for unit, (kernel, shift) in self._folded_units(scale_plainly).items():
            unit.kernel.data = kernel
            unit.bias.data = shift.clone()
        self._is_folded = True

    @torch.no_grad()
    def calibrate(self, images: Tensor) -> None:
        """Sets the stored statistics to those of `images`."""
        for unit in self.units:
            unit.momentum = 1.0
        self._with_live_statistics(self._pixels(images))
        for unit in self.units:
            unit.momentum = MOMENTUM

    def forward(self, images: Tensor) -> Tensor:
        """uint8 [images, side, side, 3], or floats in [-1, 1] of that shape, to [images, patches, channels]."""
        x = self._pixels(images)
        is_live = self.training and self.live_statistics
        x = self._with_live_statistics(x) if is_live else self._with_stored_statistics(x)
        return x.permute(0, 2, 3, 1).flatten(1, 2)

    def _pixels(self, images: Tensor) -> Tensor:
        if images.dtype == torch.uint8:
            images = images / 127.5 - 1
        if self.imagenet_normalisation:
            # A channel at a time: a tensor of constants could not be made while a CUDA graph is captured.
            channels = zip(((images + 1) / 2).unbind(-1), _IMAGENET_MEANS, _IMAGENET_DEVIATIONS)
            images = torch.stack([(channel - mean) / deviation for channel, mean, deviation in channels], dim=-1)
        return images.to(self.unit1.kernel.dtype).permute(0, 3, 1, 2)

    def _with_live_statistics(self, x: Tensor) -> Tensor:
        """Never recomputed: running a block again would update its statistics twice."""
        x = pool_epilogue(self.unit1.with_live_statistics(x), self.unit1.bias)
        for block in self._blocks:
            x = block.with_live_statistics(x)
        return x

    def _with_stored_statistics(self, x: Tensor) -> Tensor:
        units = self._folded_units()
        stem = units[self.unit1]
        x = pool_epilogue(convolution(x, stem.kernel, self.unit1.stride), stem.shift)
        blocks = [block.folded(units) for block in self._blocks]
        if not (self.recompute and torch.is_grad_enabled()):
            return bottlenecks(x, blocks)
        for block in blocks:
            x = checkpoint(bottlenecks, x, [block], use_reentrant=False)
        return x
