"""The processes of one job, and what they tell each other on the host.

torch is imported only where ranks are joined, since a model behind a server is evaluated without it.
"""

import atexit
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.launch import failure_status, is_rank
from mi_fast.runtime.lifeline import Lifeline

if TYPE_CHECKING:
    import torch

Item = TypeVar("Item")

_PATIENCE = timedelta(hours=6)  # Ranks wait here for the slowest one's share of an evaluation.


@dataclass(frozen=True)
class Ranks:
    device: "torch.device"
    rank: int = 0
    count: int = 1
    _host_group: Any = None

    def gather(self, item: Item) -> list[Item]:
        """Every rank's item. It goes over gloo, so that it does not wait for work queued on a GPU."""
        if self.count == 1:
            return [item]
        import torch.distributed as dist

        items: list[Any] = [None] * self.count
        try:
            dist.all_gather_object(items, item, group=self._host_group)
        except RuntimeError as error:
            # Not a UserError: on those, training saves first, and that needs every rank.
            cause = _first_sentence(error)
            raise SystemExit(f"error: rank {self.rank} has lost another rank, which may say why ({cause})") from None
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


def _first_sentence(error: RuntimeError) -> str:
    """Of one of gloo's messages, which begin with a place in its source, in brackets."""
    line = str(error).splitlines()[0]
    _, _, text = line.rpartition("] ")
    sentence, _, _ = text.partition(". ")
    return sentence


def without_device() -> Ranks:
    """This process alone, for a model that runs elsewhere and so never looks at `device`."""
    return Ranks(device=cast("torch.device", None))


@cache
def join_ranks() -> Ranks:
    """Joins the ranks that a launcher started, or makes a group of this process alone."""
    import torch
    import torch.distributed as dist

    from mi_fast.runtime.devices import local_cores, local_device

    device = local_device()
    backend = "nccl" if device.type == "cuda" else "gloo"
    warnings.filterwarnings("ignore", r"barrier\(\): using the device under current context")  # It is this rank's own.
    if is_rank():
        dist.init_process_group(backend, timeout=_PATIENCE)
    else:
        os.environ["LOCAL_RANK"] = str(device.index or 0)  # DeepSpeed asks for it.
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    if dist.get_world_size() == 1:
        atexit.register(dist.destroy_process_group)
        return Ranks(device)

    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(local_cores())
    host_group = dist.new_group(backend="gloo", timeout=_PATIENCE)
    ranks = Ranks(device, dist.get_rank(), dist.get_world_size(), host_group)
    atexit.register(_leave, device, Lifeline(ranks.rank, ranks.count, ranks.gather))
    return ranks


def _leave(device: "torch.device", lifeline: Lifeline) -> None:
    """Waits for no other rank. NCCL's orderly teardown waits for all of them, and they may be waiting for this one."""
    import torch.distributed as dist

    from mi_fast.kernels.internals import abort_process_group

    if status := failure_status():
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)  # Destructors could wait for the device, and that for a collective which will never end.
    lifeline.say_goodbye()
    if not dist.is_initialized():
        return
    if device.type == "cuda":
        abort_process_group()  # Every job ends with an exchange on the host, so none is cut off.
    else:
        dist.destroy_process_group()
