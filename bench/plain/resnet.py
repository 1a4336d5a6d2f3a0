"""The plain OFA's ResNet: torchvision's stem and first three stages, with frozen BatchNorm statistics."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class FrozenBatchNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        # The statistics stay in fp32 when the weights are cast, and batch_norm wants one dtype for all four.
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight.float(), self.bias.float())


def _conv(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, width, 1), FrozenBatchNorm(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), FrozenBatchNorm(width)
        self.conv3, self.bn3 = _conv(width, 4 * width, 1), FrozenBatchNorm(4 * width)
        projection = _conv(inputs, 4 * width, 1, stride), FrozenBatchNorm(4 * width)
        self.downsample = nn.Sequential(*(projection if inputs != 4 * width else ()))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn1(self.conv1(x)).relu_()
        branch = self.bn2(self.conv2(branch)).relu_()
        return self.bn3(self.conv3(branch)).add_(self.downsample(x)).relu_()


def _stage(inputs: int, width: int, stride: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(
        Bottleneck(inputs, width, stride), *(Bottleneck(4 * width, width, 1) for _ in range(blocks - 1))
    )


class ResNet(nn.Module):
    def __init__(self, blocks: Sequence[int], width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(3, width, 7, 2), FrozenBatchNorm(width)
        self.layer1 = _stage(width, width, 1, blocks[0])
        self.layer2 = _stage(4 * width, 2 * width, 2, blocks[1])
        self.layer3 = _stage(8 * width, 4 * width, 2, blocks[2])

    def stem(self, images: Tensor) -> Tensor:
        pixels = images / 127.5 - 1 if images.dtype == torch.uint8 else images
        x = pixels.to(self.conv1.weight.dtype).permute(0, 3, 1, 2)
        return F.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)

    def forward(self, images: Tensor) -> Tensor:
        """uint8 [batch, side, side, 3], or floats in [-1, 1], to [batch, patches, channels]. Runs channels-last."""
        return self.layer3(self.layer2(self.layer1(self.stem(images)))).flatten(2).transpose(1, 2)
