"""Tasks that a row can use by name alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from mi_fast.schema.outputs import Output
from mi_fast.schema.rows import Record
from mi_fast.schema.splits import Split


@dataclass(frozen=True)
class TaskSpec:
    name: str
    title: str
    group: str
    cluster: int | None  # None for a task that is held out.
    split: Split  # "train", or "test" for a task that is held out.
    source: str  # The dataset that its rows come from.
    metric: str
    other_metrics: tuple[str, ...]
    output: Output
    max_tokens: int  # Of a generated answer.
    instructions: tuple[str, ...]
    derivation: str = ""  # How its rows are made from the dataset, in words.
    official_rows: tuple[int, ...] = ()  # Of a held-out task's whole split, in each edition of the dataset.


@dataclass(frozen=True, kw_only=True, eq=False)
class BuiltIns:
    """What a benchmark hands to the code that reads rows."""

    name: str
    tasks: Mapping[str, TaskSpec]
    is_text_task: Callable[[str], bool]  # Goes by a task's name. Such tasks share `text_template`.
    text_template: str
    is_upstream_row: Callable[[Record], bool]  # Whether a record is in the benchmark's original format.
    convert: Callable[[Record], Record]  # From that format to ours. May raise `Dropped`.
    # By task, the instructions of a folder that was built when they were worded otherwise. Most folders have none.
    earlier_instructions: Callable[[Path], Mapping[str, tuple[str, ...]]] = lambda folder: {}

    def title(self, task: str) -> str:
        return self.tasks[task].title if task in self.tasks else task
