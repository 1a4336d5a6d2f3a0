"""Prepares the next items in a thread while the device works on this one."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import torch
from torch import Tensor

from mi_fast.kernels.internals import tree_leaves
from mi_fast.runtime.graphs import CAPTURE_LOCK

Job = TypeVar("Job")
Item = TypeVar("Item")

_ITEMS_AHEAD_OF_A_GPU = 2


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same one, since the allocator keeps freed memory by stream."""
    return torch.cuda.Stream(device)


def _hand_to_current_stream(item: object, device: torch.device) -> None:
    """Without this, the side stream could reuse an item's memory while the current one still reads it."""
    for leaf in tree_leaves(item):
        if isinstance(leaf, Tensor) and leaf.is_cuda:
            leaf.record_stream(torch.cuda.current_stream(device))


def prefetched(
    prepare: Callable[[Job], Item], jobs: Iterable[Job], device: torch.device, depth: int | None = None
) -> Generator[Item]:
    """`map(prepare, jobs)`, in order. On a GPU the thread has a stream of its own, and items arrive complete.

    By default a CPU works nothing out ahead: the thread would only take a core from the model.
    """
    if depth is None:
        depth = _ITEMS_AHEAD_OF_A_GPU if device.type == "cuda" else 0
    if depth == 0:
        yield from map(prepare, jobs)
        return
    remaining = iter(jobs)
    first_two = list(islice(remaining, 2))
    jobs = chain(first_two, remaining)
    if len(first_two) < 2:  # Nothing to overlap.
        yield from map(prepare, jobs)
        return
    stream = _side_stream(device) if device.type == "cuda" else None

    def work(job: Job) -> Item:
        if stream is None:
            return prepare(job)
        with CAPTURE_LOCK, torch.cuda.device(device), torch.cuda.stream(stream):
            item = prepare(job)
            stream.synchronize()
        return item

    def received(future: Future[Item]) -> Item:
        item = future.result()
        if stream is not None:
            _hand_to_current_stream(item, device)
        return item

    pool = ThreadPoolExecutor(max_workers=1, thread_name_prefix="prefetch")
    waiting: deque[Future[Item]] = deque()
    try:
        for job in jobs:
            waiting.append(pool.submit(work, job))
            if len(waiting) > depth:
                yield received(waiting.popleft())
        while waiting:
            yield received(waiting.popleft())
    finally:
        pool.shutdown(cancel_futures=True)
