"""The operation counts and the peak rate behind model FLOP utilisation."""

import torch

from bench import timing
from mi_fast.model.architecture import PATCH_PX, Architecture

# Dense 16-bit TFLOP/s from NVIDIA's data sheets, by the device's name.
DATA_SHEET_TFLOPS = {"H100 80GB HBM3": 989.0, "H200": 989.0, "A100": 312.0}


def _resnet_products(size: Architecture, side: int) -> int:
    channels, pixels = size.resnet_width, (side // 4) ** 2
    total = 4 * pixels * 7 * 7 * 3 * channels
    for level, blocks in enumerate(size.resnet_blocks):
        width, entering = size.resnet_width << level, pixels
        pixels //= 4 if level else 1
        total += entering * channels * width + pixels * (4 * channels + 13 * width) * width
        total += (blocks - 1) * pixels * 17 * width**2
        channels = 4 * width
    return total + pixels * channels * size.width


def forward_flops(size: Architecture, vocabulary_size: int, image_side: int, prompt: int, target: int) -> int:
    """Of one unpadded sample in the plain OFA. `image_side` is 0 for a sample without patches."""
    width, source = size.width, (image_side // PATCH_PX) ** 2 + prompt
    encoder_layer = 12 * source * width**2 + 2 * source**2 * width
    decoder_layer = (14 * target + 2 * source) * width**2 + 2 * target * (target + source) * width
    transformer = size.encoder_layers * encoder_layer + size.decoder_layers * decoder_layer
    return 2 * (_resnet_products(size, image_side) + transformer + target * width * vocabulary_size)


def peak_tflops(device: torch.device, dtype: torch.dtype) -> float:
    """The data sheet's where it is known, else the rate of a large matrix product."""
    on_gpu = device.type == "cuda"
    name = torch.cuda.get_device_name(device) if on_gpu and dtype.itemsize == 2 else ""
    if listed := [rate for part, rate in DATA_SHEET_TFLOPS.items() if part in name]:
        return listed[0]
    matrix = torch.randn(2 * [8192 if on_gpu else 1024], device=device, dtype=dtype)
    return 2 * len(matrix) ** 3 / timing.measure(lambda: matrix @ matrix.T, device, warmup=1, runs=5).median_ms / 1e9
