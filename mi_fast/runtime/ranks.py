"""The processes of one job, and what they tell each other on the host."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from mi_fast.runtime.devices import local_cores, local_device
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.launch import is_rank

Item = TypeVar("Item")

_PATIENCE = timedelta(hours=6)  # Ranks wait here for the slowest one's share of an evaluation.


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    _host_group: Any = None

    def gather(self, item: Item) -> list[Item]:
        """Every rank's item. It goes over gloo, so that it does not wait for work queued on a GPU."""
        if self.count == 1:
            return [item]
        items: list[Any] = [None] * self.count
        dist.all_gather_object(items, item, group=self._host_group)
        return items

    def each(self, work: Callable[[], Item]) -> list[Item]:
        """Every rank's result of `work`. A user's fault on one rank is raised on all, so that none is left waiting."""
        outcome: Item | UserError | OSError
        try:
            outcome = work()
        except (UserError, OSError) as error:
            outcome = error
        results = []
        for gathered in self.gather(outcome):
            if isinstance(gathered, UserError | OSError):
                raise gathered
            results.append(gathered)
        return results

    def first(self, work: Callable[[], Item]) -> Item:
        """The result of `work` on rank 0, on every rank."""
        results: list[Any] = self.each(work if self.rank == 0 else lambda: None)
        return results[0]


@cache
def join_ranks() -> Ranks:
    """Joins the ranks that a launcher started, or makes a group of this process alone."""
    device = local_device()
    backend = "nccl" if device.type == "cuda" else "gloo"
    if is_rank():
        dist.init_process_group(backend, timeout=_PATIENCE)
    else:
        os.environ["LOCAL_RANK"] = str(device.index or 0)  # DeepSpeed asks for it.
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    atexit.register(dist.destroy_process_group)
    if dist.get_world_size() == 1:
        return Ranks(device)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(local_cores())
    return Ranks(device, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=_PATIENCE))
