"""Compiles the Triton kernels for a GPU that need not be present, and reports registers, spills and shared memory.

    python -m mi_fast.kernels.resources [--arch 80 90]

The ops run on tensors without storage while every launch is turned into a compilation, so tiles, warps and alignment
are the very ones that a GPU would get.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch

from mi_fast.kernels import backend
from mi_fast.kernels.case_sets import ofa_huge_cases, ofa_large_cases
from mi_fast.kernels.cases import Case

_KB = 1024
SHARED_MEMORY_LIMITS = {80: 163 * _KB, 86: 99 * _KB, 89: 99 * _KB, 90: 227 * _KB}  # By compute capability.


class Usage(NamedTuple):
    kernel: str
    case: str
    registers: int
    spill_bytes: int
    shared_bytes: int


class _AbsentGpu:
    """As much of a Triton driver as compiling needs."""

    def __init__(self, arch: int) -> None:
        self.arch = arch

    def get_current_device(self) -> str:
        return f"sm_{self.arch}"  # Triton keys its compiled kernels by this.

    def get_current_stream(self, device: str) -> int:
        return 0

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self.arch, warp_size=32)


@contextmanager
def _compile_only(arch: int) -> Iterator[list[Any]]:
    """Yields a list that gains the compiled kernel of each launch."""
    if backend.interpreting():
        raise RuntimeError("kernels cannot be compiled under Triton's interpreter; unset TRITON_INTERPRET")
    from triton.runtime import JITFunction, driver

    kernels: list[Any] = []
    launch = JITFunction.run

    def compile_launch(function: Any, *args: Any, warmup: bool, **kwargs: Any) -> None:
        kernels.append(launch(function, *args, warmup=True, **kwargs))

    with mock.patch.object(driver, "_active", _AbsentGpu(arch)), mock.patch.object(JITFunction, "run", compile_launch):
        yield kernels


def compile_case(case: Case, arch: int, dtype: torch.dtype = torch.bfloat16) -> list[Any]:
    """The compiled kernels that the case's forward and backward passes launch."""
    with _compile_only(arch) as kernels, backend.use("triton"):
        case.run(case.inputs("meta", dtype))
    return kernels


def measure(cases: Sequence[Case], arch: int, dtype: torch.dtype = torch.bfloat16) -> list[Usage]:
    """One row for each distinct compilation, under the first case that needs it."""
    usages = {}
    for case in cases:
        for kernel in compile_case(case, arch, dtype):
            if kernel.hash in usages:
                continue
            registers, spill_bytes = _registers(kernel)
            usages[kernel.hash] = Usage(
                kernel=kernel.name,
                case=case.label,
                registers=registers,
                spill_bytes=spill_bytes,
                shared_bytes=kernel.metadata.shared,
            )
    return list(usages.values())


def _registers(kernel: Any) -> tuple[int, int]:
    """Registers, and the bytes of stack that spills take, for each thread."""
    from triton import knobs

    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(kernel.asm["cubin"])
        report = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    ((registers, stack),) = re.findall(r"REG:(\d+) STACK:(\d+)", report)
    return int(registers), int(stack)


def main() -> None:
    parser = argparse.ArgumentParser(description="Registers, spills and shared memory of each Triton kernel, in bf16.")
    parser.add_argument("--arch", type=int, nargs="+", default=[80, 90], choices=list(SHARED_MEMORY_LIMITS))
    architectures = parser.parse_args().arch
    columns = [measure([*ofa_large_cases(), *ofa_huge_cases()], arch) for arch in architectures]
    print("Registers / spilled bytes / shared KB\n")
    print("| Kernel | Case |", *(f"sm_{arch} |" for arch in architectures))
    print("|---" * (2 + len(architectures)) + "|")
    for row in zip(*columns):
        cells = (f"{usage.registers} / {usage.spill_bytes} / {usage.shared_bytes / _KB:.0f} |" for usage in row)
        print(f"| `{row[0].kernel}` | {row[0].case} |", *cells)


if __name__ == "__main__":
    main()
