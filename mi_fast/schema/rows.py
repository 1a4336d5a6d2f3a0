"""One example: as users write it, a `Record`; checked and parsed, a `Row`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mi_fast.schema.images import ImageSource
from mi_fast.schema.outputs import Output
from mi_fast.schema.scoring_keys import NO_SCORING_KEYS, ScoringKeys
from mi_fast.schema.templates import Template
from mi_fast.schema.values import Value

Record = dict[str, Any]  # One JSON object, as a line of a file holds it.


class Dropped(Exception):
    """A record yields no sound row. The message is the reason, under which such rows are counted."""


@dataclass(slots=True, kw_only=True)
class Row:
    place: str  # file:line
    id: Any
    task: str
    is_text_task: bool  # Whether it is of Natural Instructions. The name does not tell: task1_colour may be anyone's.

    # What the model is asked.
    templates: tuple[Template, ...]
    instruction_origin: str  # "rows", "instruction", "model", "built in", or the path of a YAML file.
    image: ImageSource | None
    fields: dict[str, Value]  # By the slot that each fills.
    options: tuple[Value, ...]
    written_options: Sequence[Any]  # As the record has them.
    unused_keys: tuple[str, ...]  # Keys of the record that no slot takes.

    # What it should answer.
    target: Value | None
    references: tuple[Value, ...]  # Every right answer. The target is among them.
    output: Output | None  # None if nothing tells.
    metric: str
    is_inferred: bool  # Whether the output and metric follow from the answer alone.
    scoring: ScoringKeys = NO_SCORING_KEYS
    is_undecided: bool = False  # Its only answer is []. Its task's other rows tell if that is no object or no text.
