"""Finishes a step that ran out of memory, in smaller micro-batches."""

import gc
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mi_fast.models.pass_planner import Batch
from mi_fast.models.trainee import Recut
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import is_out_of_memory
from mi_fast.runtime.graphs import Graphed


class RowDoesNotFit(torch.OutOfMemoryError):
    """Not even single rows fit. The step has changed nothing yet, so the run can still be saved."""


def free_after_failure(graphs: Graphed | None) -> None:
    """Call it outside the `except` block: the error's traceback holds the failed pass's memory."""
    gc.collect()
    if graphs:
        graphs.clear()
    torch.cuda.empty_cache()


def recovering(
    run_passes: Callable[[Sequence[Batch]], Tensor],
    batches: Sequence[Batch],
    recut: Recut | None,
    graphs: Graphed | None,
) -> Tensor:
    """`run_passes(batches)`, which must be safe to start again and must not talk to other ranks."""
    while True:
        try:
            return run_passes(batches)
        except (RuntimeError, MemoryError) as error:
            if recut is None or not is_out_of_memory(error):
                raise
            cause = str(error)

        free_after_failure(graphs)
        smaller = recut()
        if smaller is None:
            raise RowDoesNotFit(cause)
        say(
            f"Out of memory, so this step runs again in {len(smaller)} passes, and later passes are smaller too.",
            every_rank=True,
        )
        batches = smaller
