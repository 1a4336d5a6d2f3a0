"""What the null GPU has counted in this process. native/device.h says what each count means."""

import ctypes
from contextlib import contextmanager

_EVENTS = (
    "launches",
    "captured_launches",
    "replayed_launches",
    "captures",
    "replays",
    "host_waits",
    "event_waits",
    "collectives",
    "loaded_kernels",
    "refused_allocations",
)
_MOST_DEVICES = 8


class Counters(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_long) for name in (*_EVENTS, "held_bytes", "peak_bytes")),
        ("launches_by_device", ctypes.c_long * _MOST_DEVICES),
    )


library = ctypes.CDLL("libcuda.so.1")
counters = Counters.in_dll(library, "null_gpu_counters")  # Live: each read gives the present value.


def _totals():
    from torch._dynamo.utils import counters as compiler_counters

    totals = {name: getattr(counters, name) for name in _EVENTS}
    return totals | {"compiled_graphs": compiler_counters["stats"]["unique_graphs"]}


@contextmanager
def counting():
    """Yields a dict that, once the block has ended, holds what happened inside it."""
    before, happened = _totals(), {}
    yield happened
    happened.update({name: total - before[name] for name, total in _totals().items()})
