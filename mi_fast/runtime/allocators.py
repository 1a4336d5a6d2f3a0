"""Allocator settings for a process that is all ours. They are process-wide, so the Python API leaves them alone."""

import ctypes
import os
import platform

# The numbers of two of `mallopt`'s settings, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def tune_allocators() -> None:
    """Call it before torch allocates anything."""
    # Shapes vary, and fixed-size segments would leave each new CUDA graph unable to reuse the last one's memory.
    if "PYTORCH_CUDA_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_ALLOC_CONF", "expandable_segments:True")
    # torch then asks for huge pages for its large tensors on the host. It reads this at its first allocation.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # glibc hands each large tensor back to the system, and faulting its pages in again is a fifth of a CPU's step.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
