"""What a build made of each task."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

HELD_OUT_PHOTO = "a held-out task uses the photo"
MISSING_PHOTO = "the photo is missing"

FIRST_INSTRUCTION_SET = 1
INSTRUCTION_SET = 2  # Today's. Rewording a built-in task takes a new one; see `instruction_sets.py`.


@dataclass
class TaskResult:
    rows: dict[str, int] = field(default_factory=dict)  # By split.
    sha256: dict[str, str] = field(default_factory=dict)  # Of each split's file.
    candidates: int = 0
    dropped: dict[str, int] = field(default_factory=dict)  # By reason.
    missing_photo: str | None = None  # The first that was looked for in vain.
    instruction_set: int = FIRST_INSTRUCTION_SET  # Manifests of the first release name none.

    def drop(self, reason: str, count: int = 1) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + count


@dataclass
class BuildReport:
    output: Path
    tasks: dict[str, TaskResult] = field(default_factory=dict)
    missing: dict[str, list[str]] = field(default_factory=dict)  # By dataset, the files that were not found.
    kept: list[str] = field(default_factory=list)  # The tasks of an earlier build that stay in the folder.
    notes: list[str] = field(default_factory=list)

    @property
    def built(self) -> list[str]:
        """The tasks that have rows."""
        return [name for name, result in self.tasks.items() if result.rows]

    @property
    def dropped(self) -> Counter[str]:
        """By reason, over all tasks."""
        total: Counter[str] = Counter()
        for result in self.tasks.values():
            total.update(result.dropped)
        return total
