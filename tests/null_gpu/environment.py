"""The environment in which a process, and all that it starts, sees the null GPU."""

import os
from dataclasses import replace
from pathlib import Path

from tests.null_gpu.cards import CARDS
from tests.null_gpu.library import LIBRARY, build

_ROOT = Path(__file__).parents[2]
_STARTUP = Path(__file__).with_name("startup")
_WOULD_HIDE_THE_GPU = "CUDA_VISIBLE_DEVICES", "TRITON_INTERPRET", "DS_ACCELERATOR"


def cache_folder():
    default = Path.home() / ".cache" / "mi-fast-null-gpu"
    return Path(os.environ.get("NULL_GPU_CACHE", default))


def null_gpu_environment(base, card="h100", gpus=1, memory_gib=None):
    """`base` with the null GPU added. `memory_gib` replaces the card's own."""
    cache = cache_folder()
    library = build(cache)
    meetings = cache / "meetings"
    meetings.mkdir(exist_ok=True)
    described = replace(CARDS[card], memory_gib=memory_gib) if memory_gib else CARDS[card]

    def before(variable, *folders):
        return os.pathsep.join(filter(None, [*map(str, folders), base.get(variable)]))

    own = {
        "NULL_GPU_COUNT": gpus,
        "NULL_GPU_MEETINGS": meetings,
        "LD_PRELOAD": library / LIBRARY,
        "LD_LIBRARY_PATH": before("LD_LIBRARY_PATH", library),
        "TRITON_LIBCUDA_PATH": library,
        "PYTHONPATH": before("PYTHONPATH", _STARTUP, _ROOT),
        "TORCHINDUCTOR_COMPILE_THREADS": 1,  # A pool of workers would import torch once for each core.
        # Caches of its own: timings are constants here, so what is tuned on them must never steer a real GPU.
        "TORCHINDUCTOR_CACHE_DIR": cache / "inductor",
        "TRITON_CACHE_DIR": cache / "triton",
        "TRITON_HOME": cache,
        "XDG_CACHE_HOME": cache,
    }
    kept = {name: value for name, value in base.items() if name not in _WOULD_HIDE_THE_GPU}
    return kept | described.variables() | {name: str(value) for name, value in own.items()}
