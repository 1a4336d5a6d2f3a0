"""Checks that a function gives from a CUDA graph what it gives without one."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from mi_fast.kernels.faults import cause_of
from mi_fast.kernels.internals import tree_leaves, tree_map_only
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import is_out_of_memory
from mi_fast.runtime.graphs import Graphed

Result = TypeVar("Result")

# As a share of a result's norm. Atomic sums come out in another order each time, and bf16 carries that on.
TOLERANCE = 0.02


def replay_fault(graphed: Callable[..., Any], *arguments: Any) -> str | None:
    """What is wrong with the first replay of a new `Graphed`, if anything. Its function must be safe to run twice."""
    device = next(leaf.device for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor))

    def run_with_the_same_dropout() -> Any:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            return tree_map_only(Tensor, torch.clone, graphed(*arguments))

    expected = run_with_the_same_dropout()  # A shape's first call is plain, and its second is a replay.
    try:
        found = run_with_the_same_dropout()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return f"fails with {cause_of(error)}"
    pairs = zip(tree_leaves(found), tree_leaves(expected), strict=True)
    worst = max(_relative_error(one, other) for one, other in pairs if isinstance(other, Tensor))
    return None if worst <= TOLERANCE else f"differs from a plain pass by {worst:.0%}"


def _relative_error(found: Tensor, expected: Tensor) -> float:
    """Masked logits are -inf in both. Anything else that is not finite in just one of them is wholly wrong."""
    is_finite = expected.isfinite()
    if (found.isfinite() != is_finite).any():
        return 1.0
    found = found.float().where(is_finite, 0)
    expected = expected.float().where(is_finite, 0)
    difference = (found - expected).norm().item()
    return difference / max(expected.norm().item(), difference) if difference else 0.0


class ProvenGraphs(Graphed[Result], Generic[Result]):
    """Proves a graph on the first call. If that fails, it says so and runs the function plainly from then on."""

    def __init__(self, function: Callable[..., Result], limit: int, name: str) -> None:
        super().__init__(function, limit)
        self._name = name
        self._is_proven: bool | None = None

    def __call__(self, *arguments: Any) -> Result:
        if self._is_proven is None:
            self.clear()  # In case an earlier attempt ran out of memory.
            fault = replay_fault(super().__call__, *arguments)
            self._is_proven = fault is None
            if fault:
                self.clear()
                say(f"The CUDA graph of {self._name} {fault}, so it runs without graphs.", every_rank=True)
        return super().__call__(*arguments) if self._is_proven else self._function(*arguments)
