"""Counts the launches, FLOPs and bytes of what runs on the GPU stand-in, and puts an estimated time on them.

A kernel is charged a fixed cost, plus the longer of its bytes at memory speed and its FLOPs at tensor-core speed.
Each tensor that it is given counts as moved once. So the model knows nothing of caches, of tiles that fit the card
badly, or of a kernel that is simply slow.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from torch import Tensor
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime import JITFunction

from mi_fast.kernels.internals import tree_leaves

# What an H100 reaches in bf16, from inside a CUDA graph.
SECONDS_PER_LAUNCH = 2e-6
BYTES_PER_SECOND = 2.6e12
FLOPS_PER_SECOND = 720e12

# Neither memory nor products bound these, so only their launches are charged here. cost.py adds their time.
ATTENTION_KERNELS = "attention_forward", "attention_backward_q", "attention_backward_kv"

_PRODUCTS = "mm", "addmm", "addmm_", "bmm", "baddbmm", "baddbmm_"
_WRITE_ONLY = "copy_", "_foreach_copy_", "fill_", "zero_"
_GATHERS = "embedding", "index_select", "index"


@dataclass(frozen=True)
class Work:
    """One op or kernel call, or a sum of them."""

    kind: str
    name: str
    launches: int
    flops: int
    moved_bytes: int
    ms: float

    @staticmethod
    def priced(kind: str, name: str, launches: int, flops: int, moved_bytes: int) -> "Work":
        busy_seconds = max(moved_bytes / BYTES_PER_SECOND, flops / FLOPS_PER_SECOND)
        ms = 1e3 * (launches * SECONDS_PER_LAUNCH + busy_seconds)
        return Work(kind, name, launches=launches, flops=flops, moved_bytes=moved_bytes, ms=ms)

    @staticmethod
    def total(works: Sequence["Work"], kind: str = "all", name: str = "") -> "Work":
        return Work(
            kind,
            name,
            launches=sum(work.launches for work in works),
            flops=sum(work.flops for work in works),
            moved_bytes=sum(work.moved_bytes for work in works),
            ms=sum(work.ms for work in works),
        )


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and leaf.is_cuda]


def _bytes(tensors: Iterable[Tensor]) -> int:
    """A broadcast axis is read once."""
    return sum(
        math.prod(size for size, stride in zip(tensor.shape, tensor.stride()) if stride) * tensor.element_size()
        for tensor in tensors
    )


def _shapes(tensors: Sequence[Tensor]) -> str:
    return " ".join(str(list(tensor.shape)) for tensor in tensors[:2])


def _torch_work(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any, launches: int) -> Work:
    read = _tensors(args)
    written = _tensors(result)
    label = f"{name} {_shapes(read or written)}"
    kind = "other torch ops"
    flops = 0
    if name in _PRODUCTS:
        kind = "products"
        flops = 2 * written[0].numel() * read[-1].shape[-2]
    elif name == "convolution":
        kind = "convolutions"
        flops = 2 * result.numel() * math.prod(args[1].shape[1:])
    elif name == "convolution_backward":
        kind = "convolutions"
        flops = 2 * args[0].numel() * math.prod(args[2].shape[1:]) * len(written)
    elif name in _WRITE_ONLY:
        written = []  # The target is already among the arguments.
    elif name in _GATHERS:
        read = written
    elif name.endswith("_like") or name.startswith("new_"):
        read = []
    elif name.startswith("_fused_adam"):
        weights, gradients, exp_avgs, exp_avg_sqs = args[:4]
        unscaled = [] if kwargs.get("grad_scale") is None else gradients
        written = _tensors([weights, unscaled, exp_avgs, exp_avg_sqs])
    return Work.priced(kind, label, launches, flops, _bytes(read + written))


def _triton_work(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Work:
    name = kernel.fn.__name__
    if name in ATTENTION_KERNELS:
        return Work.priced("attention's launches", name, launches=1, flops=0, moved_bytes=0)
    arguments = dict(zip(kernel.arg_names, args)) | dict(kwargs)
    tensors = _tensors(arguments)
    label = f"{name} {_shapes(tensors)}"
    if name.startswith("pointwise_conv"):
        flops = 2 * arguments["pixels"] * arguments["inputs"] * arguments["outputs"]
        return Work.priced("convolutions", label, launches=1, flops=flops, moved_bytes=_bytes(tensors))
    if name == "adamw_update_in_place":  # It reads and writes these through one pointer each.
        tensors += [arguments[pointer] for pointer in ("master_ptr", "exp_avg_ptr", "exp_avg_sq_ptr")]
    return Work.priced("fused kernels", label, launches=1, flops=0, moved_bytes=_bytes(tensors))


def _inductor_work(kernel: Any, args: Sequence[Any]) -> Work:
    in_place = [arg for name, arg in zip(kernel.triton_meta["signature"], args) if name.startswith("in_out")]
    tensors = _tensors([args, in_place])
    label = f"{kernel.fn.__name__[:50]} {_shapes(tensors)}"
    return Work.priced("fused kernels", label, launches=1, flops=0, moved_bytes=_bytes(tensors))


class _TorchOps(TorchDispatchMode):
    def __init__(self, works: list[Work], launches_so_far: Callable[[], int]) -> None:
        super().__init__()
        self._works = works
        self._launches_so_far = launches_so_far

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or compiled functions would run eagerly while they are watched.

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        launches_before = self._launches_so_far()
        works_before = len(self._works)
        result = op(*args, **kwargs or {})
        launches = self._launches_so_far() - launches_before
        is_counted = len(self._works) > works_before  # The op ran Triton kernels, which count themselves.
        if launches and not is_counted:
            self._works.append(_torch_work(op.overloadpacket.__name__, args, kwargs or {}, result, launches))
        return result


@contextmanager
def metering(launches_so_far: Callable[[], int]) -> Iterator[list[Work]]:
    """Yields a list that gains the work of every torch op, compiled kernel and Triton kernel inside the block."""
    works: list[Work] = []
    run_inductor_kernel = CachingAutotuner.run
    run_triton_kernel = JITFunction.run

    def on_inductor_kernel(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        works.append(_inductor_work(kernel, args))
        return run_inductor_kernel(kernel, *args, **kwargs)

    def on_triton_kernel(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        works.append(_triton_work(kernel, args, kwargs))
        return run_triton_kernel(kernel, *args, **kwargs)

    with (
        patch.object(CachingAutotuner, "run", on_inductor_kernel),
        patch.object(JITFunction, "run", on_triton_kernel),
        _TorchOps(works, launches_so_far),
    ):
        yield works
