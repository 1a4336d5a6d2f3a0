"""Builds the library that stands in for libcuda."""

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

LIBRARY = "libcuda.so.1"
_OTHER_NAMES = "libcuda.so", "libnvidia-ml.so.1"
_NATIVE = Path(__file__).with_name("native")
_TORCH_LIBRARIES = "libtorch_cuda.so", "libc10_cuda.so", "libtorch_python.so", "libcaffe2_nvrtc.so"
_ANSWERED = re.compile(r"cuda[A-Z]|cu[A-Z]|cublas|nccl|nvml|__cudaGetKernel")
_LEFT_TO_THE_REAL_LIBRARY = re.compile(r"cudaGetError|cuFile")  # They need no device.


def _package_folder(name):
    return Path(find_spec(name).origin).parent


def _headers():
    return [
        _package_folder("torch").parent / "nvidia" / "cu13" / "include",
        _package_folder("triton") / "backends" / "nvidia" / "include",
    ]


def missing_requirement():
    """Why the null GPU cannot run here, or None."""
    if sys.platform != "linux":
        return "the null GPU needs Linux"
    if not find_spec("triton") or not all(folder.is_dir() for folder in _headers()):
        return "the null GPU needs Triton and a build of torch for CUDA 13"
    if not shutil.which("g++"):
        return "the null GPU needs g++"
    return None


def _symbols(*nm_arguments):
    listing = subprocess.run(["nm", "--dynamic", *nm_arguments], check=True, capture_output=True, text=True).stdout
    return {line.split()[-1].partition("@")[0] for line in listing.splitlines() if line.strip()}


def _called_functions():
    """What torch and Triton link to, or look up by name."""
    torch, triton = _package_folder("torch"), _package_folder("triton")
    names = {"cuInit", "nvmlInit"}
    names |= _symbols("--undefined-only", *(torch / "lib" / name for name in _TORCH_LIBRARIES))
    names |= set(re.findall(r"\b(cu[A-Z]\w+)\(", (triton / "backends/nvidia/driver.c").read_text()))
    names |= set(re.findall(r"nvml[A-Z]\w+", (torch / "include/c10/cuda/driver_api.h").read_text()))
    return {name for name in names if _ANSWERED.match(name) and not _LEFT_TO_THE_REAL_LIBRARY.match(name)}


def _compile(target):
    """Whatever is called and native/ does not define returns success."""
    includes = [f"-I{folder}" for folder in _headers()]
    link = ["g++", "-shared", "-fPIC", f"-Wl,-soname,{LIBRARY}", "-o", target]
    with tempfile.TemporaryDirectory() as scratch:
        sources = sorted(_NATIVE.glob("*.cpp"))
        subprocess.run(["g++", "-std=c++20", "-O1", "-fPIC", "-c", *includes, *sources], cwd=scratch, check=True)
        objects = sorted(Path(scratch).glob("*.o"))
        subprocess.run([*link, *objects], check=True)

        undefined = sorted(_called_functions() - _symbols("--defined-only", target))
        rest = Path(scratch, "rest.cpp")
        rest.write_text("".join(f'extern "C" int {name}() {{ return 0; }}\n' for name in undefined))
        subprocess.run([*link, *objects, rest], check=True)


def build(cache):
    """The folder that holds the library. It is built once for each version of the sources, torch and Triton."""
    sources = [path.read_text() for path in (Path(__file__), *sorted(_NATIVE.iterdir()))]
    versions = [metadata.version("torch"), metadata.version("triton")]
    folder = cache / f"library-{hashlib.sha256(repr([sources, versions]).encode()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / LIBRARY).exists():
            _compile(folder / "unfinished.so")
            for name in _OTHER_NAMES:
                (folder / name).unlink(missing_ok=True)
                (folder / name).symlink_to(LIBRARY)
            (folder / "unfinished.so").rename(folder / LIBRARY)
    return folder
