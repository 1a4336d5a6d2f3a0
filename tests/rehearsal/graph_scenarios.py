"""`Graphed` against torch's real allocator and capture."""

import pytest
import torch

from mi_fast.runtime.graphs import Graphed
from tests.null_gpu.counters import counters, counting, library
from tests.null_gpu.weightless import GIB


def ones(count):
    return torch.ones(count, device="cuda")


def needing_a_gib(x):
    return torch.empty(GIB, dtype=torch.uint8, device="cuda")[: len(x)] * x


def test_new_shapes_and_shapes_past_the_limit_run_in_the_graphs_memory():
    graphed = Graphed(needing_a_gib, limit=3, capture_at_once=True)
    graphed(ones(1))
    counters.peak_bytes = held = counters.held_bytes
    with counting() as counts:
        for count in [2, 3, 4, 5] * 2:
            graphed(ones(count))
    assert (counts["captures"], counts["replays"]) == (2, 2)
    assert counters.peak_bytes - held < 0.1 * GIB
    graphed.release()
    assert held - counters.held_bytes > 0.9 * GIB


def test_what_a_plain_run_keeps_is_never_left_in_memory_that_a_graph_writes():
    kept = {}

    def with_a_table(x):
        if len(x) not in kept:
            kept[len(x)] = torch.empty(GIB // 4, dtype=torch.uint8, device="cuda")
        scratch = torch.empty(GIB, dtype=torch.uint8, device="cuda")
        if torch.cuda.is_current_stream_capturing():
            scratch_of[len(x)] = range(scratch.data_ptr(), scratch.data_ptr() + GIB)
        return 2 * x

    scratch_of = {}
    graphed = Graphed(with_a_table, limit=3, capture_at_once=True)
    for count in (1, 2, 1):
        graphed(ones(count))
    assert len(scratch_of) == 2
    assert not any(table.data_ptr() in scratch for table in kept.values() for scratch in scratch_of.values())


def test_a_rejected_capture_leaves_the_process_usable():
    def spoiling(x):
        library.null_gpu_spoil_capture()
        return torch.rand_like(x)

    stream = torch.cuda.current_stream()
    with pytest.raises(RuntimeError, match="capture"):
        Graphed(spoiling, limit=1, capture_at_once=True)(ones(4))
    assert torch.cuda.current_stream() == stream
    torch.rand(4, device="cuda")
    held = counters.held_bytes
    needing_a_gib(ones(4))
    torch.cuda.empty_cache()
    assert counters.held_bytes - held < 0.1 * GIB
    sound = Graphed(torch.rand_like, limit=1, capture_at_once=True)
    with counting() as counts:
        sound(ones(4))
        sound(ones(4))
    assert counts["replays"] == 1
