"""Every private name of torch that the package relies on, and the lookup that DeepSpeed's go through too.

A release may drop such a name without notice. No other source file spells one out, so an upgrade is checked here alone.
Most are looked up when they are used: torch's compiler takes a second to import, and a CPU build lacks CUDA's names.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib import metadata
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor


class MissingName(ImportError):
    """No RuntimeError or AttributeError, so that code which expects those from torch does not pass over it."""


def private(owner: Any, dotted_name: str, *, package: str = "torch", needed_by: str = "mi-fast") -> Any:
    """The attribute of `owner`, which is a module or an object of `package`. There is never a default."""
    try:
        return attrgetter(dotted_name)(owner)
    except AttributeError as error:
        owner_name = getattr(owner, "__name__", type(owner).__name__)
        raise MissingName(
            f"{package} {metadata.version(package)} has no {owner_name}.{dotted_name}, "
            f"which {needed_by} relies on; install a version that mi-fast's requirements allow"
        ) from error


# A tree is any nest of tuples, lists and dicts. Everything else in it is a leaf.
tree_leaves = private(torch, "utils._pytree.tree_leaves")
tree_map_only = private(torch, "utils._pytree.tree_map_only")
tree_flatten = private(torch, "utils._pytree.tree_flatten")
tree_unflatten = private(torch, "utils._pytree.tree_unflatten")


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copies each source to its target, in a few launches for the whole list."""
    private(torch, "_foreach_copy_")(targets, sources)


def zero_all(tensors: list[Tensor]) -> None:
    private(torch, "_foreach_zero_")(tensors)


def scaled_product(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *, bias: Tensor | None, out_dtype: torch.dtype
) -> Tensor:
    """(a * a_scale) @ (b * b_scale) + bias, for 8-bit floats on a GPU."""
    return private(torch, "_scaled_mm")(a, b, a_scale, b_scale, bias=bias, out_dtype=out_dtype)


def mark_static(tensor: Tensor, dim: int) -> None:
    """Has the compiler treat that size as a constant."""
    private(torch, "_dynamo.mark_static")(tensor, dim)


def compiler_settings(settings: Mapping[str, Any]) -> AbstractContextManager[None]:
    return private(torch, "_dynamo.config.patch")(settings)


def keep_gpu_busy(cycles: int) -> None:
    """Queues a kernel that only waits."""
    private(torch, "cuda._sleep")(cycles)


def begin_allocating_from(device_index: int, pool: Any) -> None:
    """Sends this thread's allocations to a pool of CUDA graphs, and takes a hold on that pool."""
    private(torch, "_C._cuda_beginAllocateCurrentThreadToPool")(device_index, pool)


def end_allocating_from(device_index: int, pool: Any) -> None:
    private(torch, "_C._cuda_endAllocateToPool")(device_index, pool)


def release_pool(device_index: int, pool: Any) -> None:
    """Gives up the hold that `begin_allocating_from` took."""
    private(torch, "_C._cuda_releasePool")(device_index, pool)


def abort_process_group() -> None:
    """Ends NCCL's communicators without waiting for the other ranks."""
    private(torch, "distributed.distributed_c10d._abort_process_group")()
