"""What the rows of a task have in common.

How a row is asked and scored is decided for its whole task. Decided row by row, it would give the answer away: only
the rows whose answer is a list of boxes would be asked for a list.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mi_fast.metrics.registry import METRICS, default_metric
from mi_fast.schema.rows import Row
from mi_fast.schema.values import Value

_ANY_BOXES = "boxes"


class _Kind(NamedTuple):
    """Rows can be scored together if they agree in these. Each is worded as a task's name would show it."""

    metric: str
    options: str
    instructions: str

    @staticmethod
    def of(row: Row, wordings: int) -> "_Kind":
        scores_boxes = "text" not in METRICS[row.metric].outputs
        metric = _ANY_BOXES if row.is_inferred and scores_boxes else row.metric
        options = "with options" if row.options else "no options"
        return _Kind(metric, options, instructions=f"{wordings} instructions")


@dataclass
class Survey:
    """`add` every row of one task, and then `settle` each."""

    longest_text: str = ""
    most_boxes: int = 0
    _kinds: set[_Kind] = field(default_factory=set)
    _has_box_lists: bool = False
    _last_options: tuple[Value, ...] = ()

    def add(self, row: Row, wordings: int) -> None:
        self._kinds.add(_Kind.of(row, wordings))
        if row.output == "boxes" and not row.options:
            self._has_box_lists = True
        self._measure(row.references)
        if row.options != self._last_options:  # Rows often share thousands of options.
            self._measure(row.options)
            self._last_options = row.options

    def _measure(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.kind != "boxes":
                self.longest_text = max(self.longest_text, value.text, key=len)
            self.most_boxes = max(self.most_boxes, len(value.boxes))

    def settle(self, row: Row, wordings: int) -> None:
        """Gives the row its task's output, and a task name under which all rows can be scored together."""
        own = _Kind.of(row, wordings)
        if own.metric == _ANY_BOXES and self._has_box_lists:
            row.output = "boxes"
            row.metric = default_metric("boxes", has_options=False)
        differing = []
        for aspect, label in enumerate(own):
            if len({kind[aspect] for kind in self._kinds}) > 1:
                differing.append(label)
        if differing:
            row.task = f"{row.task} ({', '.join(differing)})"
