"""The cost model's counts, on the GPU stand-in."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.null_gpu.environment import null_gpu_environment
from tests.null_gpu.library import missing_requirement
from tests.processes import environment

SCRIPT = """
import json
from dataclasses import asdict
import torch
from bench.cost_meter import metering
from mi_fast.kernels.pointwise_conv_triton import pointwise_conv
from tests.null_gpu.counters import counters

def new(*shape):
    return torch.empty(shape, device="cuda", dtype=torch.bfloat16)

x, weight, row = new(4096, 1024), new(2048, 1024), new(1024)
image, kernel, shift = new(2, 8, 8, 64), new(32, 1, 1, 64), new(32)
with metering(lambda: counters.launches) as works:
    x @ weight.T
    x + row.expand_as(x)
    x.view(-1)
    pointwise_conv(image, kernel, shift, None)
print(json.dumps(list(map(asdict, works))))
"""


def test_each_call_is_charged_its_launch_and_the_longer_of_its_bytes_and_flops():
    if reason := missing_requirement():
        pytest.skip(reason)
    on_null_gpu = null_gpu_environment(environment(), "h100", 1)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[2], env=on_null_gpu)
    product, addition, fused = json.loads(output)

    assert [work["launches"] for work in (product, addition, fused)] == [1, 1, 1]
    assert product["flops"] == 2 * 4096 * 1024 * 2048
    assert product["ms"] == pytest.approx(0.002 + product["flops"] / 720e9)
    assert addition["moved_bytes"] == 2 * (2 * 4096 * 1024 + 1024)
    assert addition["ms"] == pytest.approx(0.002 + addition["moved_bytes"] / 2.6e9)
    assert fused["flops"] == 2 * 128 * 64 * 32
    assert fused["moved_bytes"] == 2 * (128 * 64 + 32 * 64 + 32 + 128 * 32)
