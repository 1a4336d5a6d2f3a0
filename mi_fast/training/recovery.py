"""Finishes a step that ran out of memory, in smaller micro-batches."""

import gc
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mi_fast.runtime.batch import Batch, Recut
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import is_out_of_memory
from mi_fast.runtime.graphs import Graphed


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

        # Only out here is the failed pass's memory free: the error's traceback held it.
        gc.collect()
        if graphs:
            graphs.clear()
        torch.cuda.empty_cache()

        smaller = recut()
        if smaller is None:
            raise torch.OutOfMemoryError(cause)
        say(
            f"Out of memory, so this step runs again in {len(smaller)} passes, and later passes are smaller too.",
            every_rank=True,
        )
        batches = smaller
