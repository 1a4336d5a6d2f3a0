"""CUDA graphs of one function, one for each shape of its arguments."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from mi_fast.kernels import internals
from mi_fast.kernels.internals import tree_leaves, tree_map_only

Result = TypeVar("Result")
Arguments = tuple[Any, ...]

# Threads that use the GPU in the background hold this: an allocation there can spoil a capture.
CAPTURE_LOCK = threading.Lock()


def _shape_of(arguments: Arguments) -> Hashable:
    return tuple((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves(arguments))


def _copied(tree: Any) -> Any:
    return tree_map_only(Tensor, torch.clone, tree)


@contextmanager
def _allocating_from(pool: Any) -> Iterator[None]:
    """What `torch.cuda.use_mem_pool` does, for a pool that graphs own. It covers this thread alone."""
    device = torch.cuda.current_device()
    internals.begin_allocating_from(device, pool)
    try:
        yield
    finally:
        internals.end_allocating_from(device, pool)
        internals.release_pool(device, pool)


def _live_addresses(pool: Any) -> set[int]:
    blocks = (block for segment in torch.cuda.memory_snapshot(pool) for block in segment["blocks"])
    return {block["address"] for block in blocks if block["state"] == "active_allocated"}


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Collecting some other graph destroys it, and CUDA forbids that during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any, stream: torch.cuda.Stream | None) -> Iterator[None]:
    """`torch.cuda.graph`, but a capture that CUDA rejects leaves the process as it was."""
    with CAPTURE_LOCK, _without_garbage_collection(), torch.cuda.stream(stream):
        try:
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                yield
        except RuntimeError:
            # torch may have left the allocator and the random generator in their capturing states.
            # The first is ended directly, and the second by a small capture that succeeds.
            with suppress(RuntimeError):
                internals.end_allocating_from(torch.cuda.current_device(), pool)
            with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream, capture_error_mode="thread_local"):
                torch.zeros(1, device="cuda")
            raise


class Graphed(Generic[Result]):
    """Runs a shape plainly the first time, which compiles its kernels, and from a graph after that.

    Arguments are nested tuples of tensors and hashable constants. The function must not wait for the device.
    A shape gets its graph on its second use, or right after its first with `capture_at_once`. Shapes past `limit` go
    on without one. All graphs and plain runs share one pool, so together they need the memory of the largest.
    """

    def __init__(self, function: Callable[..., Result], limit: int, *, capture_at_once: bool = False) -> None:
        self._function = function
        self._limit = limit
        self._capture_at_once = capture_at_once
        self._seen: set[Hashable] = set()
        self._inputs: dict[Hashable, Arguments] = {}  # A graph reads its arguments from these fixed places.
        self._replays: dict[Hashable, Callable[[], Result]] = {}
        self._pool: Any = None
        self._stream: torch.cuda.Stream | None = None

    @property
    def count(self) -> int:
        return len(self._inputs)

    def has_graph(self, *arguments: Any) -> bool:
        return _shape_of(arguments) in self._inputs

    def __call__(self, *arguments: Any) -> Result:
        shape = _shape_of(arguments)
        if shape in self._seen:
            self._admit(arguments)
        if shape in self._inputs:
            return self._replay(shape, arguments)

        result = self.plainly(*arguments)
        self._seen.add(shape)
        if self._capture_at_once:
            self._admit(arguments)
            self._capture_missing()
        return result

    def prepare(self, calls: Iterable[Arguments]) -> None:
        """Captures the shapes of these arguments now. The largest should come first: the others fit in its memory."""
        self.release()
        for arguments in calls:
            self.plainly(*arguments)
            self._admit(arguments)
        self._capture_missing()

    def plainly(self, *arguments: Any) -> Result:
        """One run without a graph, in the graphs' memory if there are any."""
        if not self._replays:
            return self._run_plainly(arguments)
        return self._run_in_pool(arguments)

    def release(self) -> None:
        """Gives the graphs' memory back for other work. The next replay captures them all again."""
        if self._replays:
            self._replays.clear()
            self._pool = None
            torch.cuda.empty_cache()

    def clear(self) -> None:
        """Also forgets the shapes."""
        self._inputs.clear()
        self._seen.clear()
        self.release()
        self._pool = None  # A first capture that failed leaves a pool without graphs, which cannot be used again.

    def _admit(self, arguments: Arguments) -> None:
        shape = _shape_of(arguments)
        if shape not in self._inputs and len(self._inputs) < self._limit:
            self._inputs[shape] = _copied(arguments)

    def _capture_missing(self) -> None:
        for shape, inputs in self._inputs.items():
            if shape not in self._replays:
                self._replays[shape] = self._capture(inputs)

    def _replay(self, shape: Hashable, arguments: Arguments) -> Result:
        if shape not in self._replays:
            self._capture_missing()
        for fixed, given in zip(tree_leaves(self._inputs[shape]), tree_leaves(arguments)):
            if isinstance(given, Tensor):
                fixed.copy_(given, non_blocking=True)
        return _copied(self._replays[shape]())  # The next replay may overwrite the original.

    def _run_plainly(self, arguments: Arguments) -> Result:
        # On the stream and the thread that capture, so that the libraries have set up their workspaces for them.
        self._stream = self._stream or torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream), torch.autograd.set_multithreading_enabled(False):
                return self._function(*arguments)
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def _run_in_pool(self, arguments: Arguments) -> Result:
        """Between replays the pool holds nothing of value, so a plain run may borrow it."""
        live_before = _live_addresses(self._pool)
        with _allocating_from(self._pool):
            result = self._run_plainly(arguments)
        result = _copied(result)
        # Whatever the run left behind, such as a table that it cached, lies where a replay would write over it.
        if _live_addresses(self._pool) - live_before:
            self.release()
        return result

    def _capture(self, arguments: Arguments) -> Callable[[], Result]:
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        with _capturing(graph, self._pool, self._stream), torch.autograd.set_multithreading_enabled(False):
            result = self._function(*arguments)

        def replay() -> Result:
            graph.replay()
            return result

        return replay
