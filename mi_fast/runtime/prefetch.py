"""Prepares the next items in a thread while the device works on this one."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from mi_fast.runtime.graphs import CAPTURE_LOCK

Job = TypeVar("Job")
Item = TypeVar("Item")


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same one, since the allocator keeps freed memory by stream."""
    return torch.cuda.Stream(device)


def prefetched(
    prepare: Callable[[Job], Item], jobs: Iterable[Job], device: torch.device, depth: int | None = None
) -> Generator[Item]:
    """`map(prepare, jobs)`, in order. On a GPU the thread has a stream of its own, and items arrive complete.

    By default a CPU works nothing out ahead: the thread would only take a core from the model.
    """
    depth = 2 * (device.type == "cuda") if depth is None else depth
    remaining = iter(jobs)
    first_two = list(islice(remaining, 2 if depth else 0))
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
        for leaf in tree_leaves(item) if stream else ():
            if isinstance(leaf, Tensor) and leaf.is_cuda:  # Or its memory is reused while this stream still reads it.
                leaf.record_stream(torch.cuda.current_stream(device))
        return item

    pool = ThreadPoolExecutor(1, "prefetch")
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
