"""Builds the C++ extensions, and maps the top-level kernels/ and configs/ into the package."""

import platform
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import find_packages, setup

LINKED = {"mi_fast.kernels": "kernels", "mi_fast.configs": "configs"}

# The CPU's ops are compiled once for each of these. kernels/native.py imports the one that the processor can run.
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq"]
INSTRUCTION_SETS = {"avx2": AVX2, "avx512": AVX512, "avx512_bf16": [*AVX512, "-mavx512bf16", "-mavx512vnni"]}


def files(folder: str, pattern: str) -> list[str]:
    return sorted(map(str, Path(folder).glob(pattern)))


def cpu_ops(name: str, flags: list[str]) -> Pybind11Extension:
    return Pybind11Extension(
        f"mi_fast.kernels._cpu_{name}",
        files("csrc/cpu", "*.cpp"),
        depends=files("csrc/cpu", "*.h"),
        cxx_std=20,
        define_macros=[("MODULE_NAME", f"_cpu_{name}")],
        # GCC 12 warns of uninitialised values in its own intrinsics.
        extra_compile_args=["-O2", "-ffp-contract=fast", "-fopenmp", "-Wno-uninitialized", *flags],
        extra_link_args=["-fopenmp"],
    )


extensions = [
    Pybind11Extension(
        "mi_fast._native",
        files("csrc", "*.cpp"),
        depends=files("csrc", "*.h"),
        cxx_std=17,
        # Contraction into fused multiply-adds would move a coordinate that lies on the edge between two bins.
        extra_compile_args=["-O3", "-ffp-contract=off"],
    )
]
if (platform.system(), platform.machine()) == ("Linux", "x86_64"):
    extensions += [cpu_ops(name, flags) for name, flags in INSTRUCTION_SETS.items()]

setup(
    packages=[*find_packages(include=["mi_fast", "mi_fast.*"]), *LINKED],
    package_dir=LINKED,
    include_package_data=False,
    package_data={"": ["*.yaml", "*.json", "*.pyi", "instructions/*.yaml", "templates/*"]},
    ext_modules=extensions,
)
