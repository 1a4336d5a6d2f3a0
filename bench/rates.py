"""The best rate at which this machine multiplies matrices, in each precision.

    python bench/rates.py

No one library is the fastest on every CPU, so this tries ours and each that PyTorch has, on several shapes,
and takes the quickest single run. The other benchmarks hold their times against that rate.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import time
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bench import timing
from mi_fast.kernels import native
from mi_fast.kernels.linear import linear
from mi_fast.kernels.packed_weights import pack
from mi_fast.runtime.allocators import tune_allocators
from mi_fast.runtime.console import print_table
from mi_fast.runtime.devices import DTYPES, activation_dtype

PRODUCTS = "its products at the best rate"
# Dense 16-bit TFLOP/s from NVIDIA's data sheets, by the device's name.
DATA_SHEET_TFLOPS = {"H100 80GB HBM3": 989.0, "H200": 989.0, "A100": 312.0}
GPU_SIDE = 8192
CPU_SHAPES = (640, 1024, 4096), (2048, 1024, 1024), (1024, 512, 512)  # Rows, inputs, outputs.
SECONDS_PER_SHAPE = 0.2

Product = Callable[[], Tensor]


def _own_product(x: Tensor, weight: Tensor, *, int8: bool) -> dict[str, Product]:
    if not native.is_available() or x.dtype not in native.DTYPES:
        return {}
    packed = pack(weight, x.dtype, int8=int8)
    return {"mi_fast, packed weights": lambda: linear(x, packed)}


def _float_products(rows: int, inputs: int, outputs: int, dtype: torch.dtype) -> dict[str, Product]:
    x = torch.randn(rows, inputs, dtype=dtype)
    weight = torch.randn(outputs, inputs, dtype=dtype)
    products: dict[str, Product] = {"F.linear": lambda: F.linear(x, weight)}
    products |= _own_product(x, weight, int8=False)
    onednn = torch.ops.mkldnn
    has_instructions = {
        torch.float32: lambda: True,
        torch.bfloat16: lambda: onednn._is_mkldnn_bf16_supported(),
        torch.float16: lambda: onednn._is_mkldnn_fp16_supported(),
    }
    if torch.backends.mkldnn.is_available() and has_instructions[dtype]():
        packed = onednn._reorder_linear_weight(weight, rows)
        products["oneDNN, packed weights"] = lambda: onednn._linear_pointwise(x, packed, None, "none", [], "")
    return products


def _int8_products(rows: int, inputs: int, outputs: int) -> dict[str, Product]:
    x = torch.randint(-128, 128, (rows, inputs), dtype=torch.int8)
    weight = torch.randint(-128, 128, (outputs, inputs), dtype=torch.int8)
    products: dict[str, Product] = {"torch._int_mm": lambda: torch._int_mm(x, weight.T)}
    products |= _own_product(x.to(activation_dtype("int8")), weight.float(), int8=True)
    if torch.backends.mkldnn.is_available():
        unsigned = x.view(torch.uint8)
        packed = torch.ops.onednn.qlinear_prepack(weight, [rows, inputs])
        scales = torch.ones(outputs)
        zero_points = torch.zeros(outputs, dtype=torch.long)
        products["oneDNN, packed weights"] = lambda: torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 0, packed, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
    return products


def _least_seconds(product: Product) -> float:
    """The least and not the median: whatever else the machine does can only slow a run down."""
    product()
    deadline = time.perf_counter() + SECONDS_PER_SHAPE
    times: list[float] = []
    while not times or time.perf_counter() < deadline:
        started = time.perf_counter()
        product()
        times.append(time.perf_counter() - started)
    return min(times)


def cpu_tflops(precision: str) -> dict[str, float]:
    """Each library's best rate, on all of torch's threads."""
    rates: dict[str, float] = {}
    for shape in CPU_SHAPES:
        rows, inputs, outputs = shape
        products = _int8_products(*shape) if precision == "int8" else _float_products(*shape, DTYPES[precision])
        for library, product in products.items():
            rate = 2 * rows * inputs * outputs / _least_seconds(product) / 1e12
            rates[library] = max(rate, rates.get(library, 0))
    return rates


def _gpu_tflops(device: torch.device, precision: str) -> float:
    if precision != "fp32":
        for name, rate in DATA_SHEET_TFLOPS.items():
            if name in torch.cuda.get_device_name(device):
                return rate
    matrix = torch.randn(GPU_SIDE, GPU_SIDE, device=device, dtype=DTYPES[precision])
    product_ms = timing.measure(lambda: matrix @ matrix.T, device, warmup=1, runs=5).median_ms
    return 2 * GPU_SIDE**3 / product_ms / 1e9


@cache
def best_tflops(device: torch.device, precision: str) -> float:
    """For a GPU, the data sheet's rate where it is known."""
    return _gpu_tflops(device, precision) if device.type == "cuda" else max(cpu_tflops(precision).values())


def products_result(flops: float, tflops: float, precision: str) -> dict[str, object]:
    """The figures of the side `PRODUCTS`: the time that no implementation in this precision can beat."""
    remark = f"{flops / 1e9:,.0f} GFLOP at {1e3 * tflops:,.0f} GFLOP/s in {precision}"
    return {"median_ms": flops / tflops / 1e9, "spread_ms": 0.0, "remark": remark}


def main() -> None:
    tune_allocators()
    print(timing.environment_line(torch.device("cpu")), end="\n\n")
    cells = []
    for precision in ("fp32", "bf16", "int8"):
        for library, tflops in cpu_tflops(precision).items():
            cells.append([precision, library, f"{1e3 * tflops:,.0f}"])
    print_table(("precision", "library", "GFLOP/s"), cells)


if __name__ == "__main__":
    main()
