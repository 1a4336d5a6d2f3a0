"""What the benchmarks share: timing, peak memory, a description of the machine, and the results file."""

import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from itertools import pairwise
from pathlib import Path

import torch

from mi_fast.runtime.files import write_json

PACKAGES = "torch", "triton", "deepspeed", "xformers", "flash-attn"


@dataclass(frozen=True)
class Timing:
    median_ms: float
    spread_ms: float
    """The distance between the quartiles."""
    runs: int

    def __str__(self) -> str:
        return f"{self.median_ms:.3f} ± {self.spread_ms / 2:.3f}"


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def measure(work: Callable[[], object], device: torch.device, *, warmup: int = 3, runs: int = 20) -> Timing:
    if runs < 1:
        raise ValueError(f"runs must be at least 1, not {runs}")
    for _ in range(warmup):
        work()
    times_ms = _times_on_gpu(work, runs) if device.type == "cuda" else _times_on_cpu(work, runs)
    if runs == 1:
        return Timing(median_ms=times_ms[0], spread_ms=0.0, runs=1)
    low, median, high = statistics.quantiles(times_ms, method="inclusive")
    return Timing(median_ms=median, spread_ms=high - low, runs=runs)


def _times_on_cpu(work: Callable[[], object], runs: int) -> list[float]:
    times_ms = []
    for _ in range(runs):
        started = time.perf_counter()
        work()
        times_ms.append((time.perf_counter() - started) * 1e3)
    return times_ms


def _times_on_gpu(work: Callable[[], object], runs: int) -> list[float]:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
    torch.cuda.synchronize()
    marks[0].record()
    for mark in marks[1:]:
        work()
        mark.record()
    torch.cuda.synchronize()
    return [before.elapsed_time(after) for before, after in pairwise(marks)]


def graphed(work: Callable[[], object], device: torch.device) -> Callable[[], object]:
    """On a GPU, `work` as a CUDA graph: as in a training step, launching kernels from Python then costs nothing."""
    if device.type != "cuda":
        return work
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def peak_megabytes(work: Callable[[], object], device: torch.device) -> float | None:
    """The most GPU memory that `work` holds beyond what is already allocated. None on a CPU."""
    if device.type != "cuda":
        return None
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    work()
    return (torch.cuda.max_memory_allocated(device) - before) / 1e6


def environment(device: torch.device) -> dict[str, str]:
    """Hardware, versions and commit, to keep beside any figure."""
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else _cpu_name()
    installed = {name: found.version for name in PACKAGES for found in metadata.distributions(name=name)}
    threads = f"{torch.get_num_threads()} of {os.cpu_count()}"
    return {
        "device": hardware,
        "threads": threads,
        "python": platform.python_version(),
        **installed,
        "commit": _commit(),
    }


def environment_line(device: torch.device) -> str:
    return ", ".join(f"{name} {value}" for name, value in environment(device).items())


def save(path: Path, device: torch.device, rows: Sequence[Mapping[str, object]]) -> None:
    write_json(path, {"environment": environment(device), "rows": list(rows)})


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def _commit() -> str:
    command = "git", "describe", "--always", "--dirty"
    try:
        return subprocess.check_output(command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
