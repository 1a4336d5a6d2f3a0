"""Builds the C++ extension, and maps the top-level kernels/ and configs/ into the package."""

from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import find_packages, setup

LINKED = {"mi_fast.kernels": "kernels", "mi_fast.configs": "configs"}

setup(
    packages=[*find_packages(include=["mi_fast", "mi_fast.*"]), *LINKED],
    package_dir=LINKED,
    include_package_data=False,
    package_data={"": ["*.yaml", "*.json", "*.pyi", "instructions/*.yaml", "templates/*"]},
    ext_modules=[
        Pybind11Extension(
            "mi_fast._native",
            sorted(map(str, Path("csrc").glob("*.cpp"))),
            depends=sorted(map(str, Path("csrc").glob("*.h"))),
            cxx_std=17,
            # Contraction into fused multiply-adds would move a coordinate that lies on the edge between two bins.
            extra_compile_args=["-O3", "-ffp-contract=off"],
        )
    ],
)
