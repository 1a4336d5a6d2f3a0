"""CUDA graphs of one function, one for each shape of its arguments."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Result = TypeVar("Result")

# Threads that use the GPU in the background hold this: an allocation there can spoil a capture.
CAPTURE_LOCK = threading.Lock()


class Graphed(Generic[Result]):
    """Runs a shape plainly the first time, which compiles its kernels, and from a graph after that.

    Arguments are nested tuples of tensors and hashable constants. The function must not wait for the device.
    Shapes past `limit` go on without a graph. The graphs share one memory pool, so results are copied out of it.
    """

    def __init__(self, function: Callable[..., Result], limit: int) -> None:
        self._function, self._limit = function, limit
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[list[Any], Callable[[], Result]]] = {}
        self._pool: Any = None
        self._stream: torch.cuda.Stream | None = None

    @property
    def count(self) -> int:
        return len(self._graphs)

    def __call__(self, *arguments: Any) -> Result:
        leaves = tree_leaves(arguments)
        key = tuple((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in self._graphs:
            if key not in self._seen or len(self._graphs) >= self._limit:
                self._seen.add(key)
                return self._run_plainly(arguments)
            fixed = tree_map_only(Tensor, torch.clone, arguments)
            self._graphs[key] = tree_leaves(fixed), self._capture(fixed)
        fixed_leaves, replay = self._graphs[key]
        for fixed_leaf, leaf in zip(fixed_leaves, leaves):
            if isinstance(leaf, Tensor):
                fixed_leaf.copy_(leaf, non_blocking=True)
        return tree_map_only(Tensor, torch.clone, replay())

    def _run_plainly(self, arguments: tuple[Any, ...]) -> Result:
        # On the stream that captures, so that the libraries have set up their workspaces for it.
        self._stream = self._stream or torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def _capture(self, arguments: tuple[Any, ...]) -> Callable[[], Result]:
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        with CAPTURE_LOCK, torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            result = self._function(*arguments)

        def replay() -> Result:
            graph.replay()
            return result

        return replay
