"""What a trainee may add so that training fills a GPU's memory safely, and replays its passes from CUDA graphs."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

Batch = Any  # The input of one pass: tensors and hashable constants, in nested tuples of the family's choice.


class PlannedPass(NamedTuple):
    """The shape of a micro-batch that the run is expected to need."""

    rows: int
    tokens: float  # Its cost. Memory must grow about in proportion to this.
    make_blank: Callable[[], Batch]  # A batch of that shape that adds nothing to the loss.


class PassPlanner(Protocol):
    graph_limit: int  # The most shapes that get a graph.
    cautious_values_per_token: int  # Well above the number of values that a pass keeps for each token.

    @property
    def has_rows(self) -> bool:
        """False if no row can be used, so that there is nothing to plan for."""

    @property
    def token_budget(self) -> float:
        """The most that a micro-batch may cost. One row is never cut further."""

    def set_budget(self, tokens: float) -> None: ...

    def dearest_pass(self) -> PlannedPass:
        """A large micro-batch of the data's usual proportions, within the budget."""

    def plan_passes(self) -> list[PlannedPass]:
        """From now on, micro-batches are padded to a few shapes. Returns the planned ones, the dearest first."""

    def lower_budget(self) -> None:
        """After one of the planned passes has run out of memory."""

    def trial_batch(self) -> Batch:
        """A small batch whose loss reaches every part of the model, for checking a graph."""
