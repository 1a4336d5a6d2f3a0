"""What a build made of each task."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from mi_fast.benchmark.dirt import DirtyRecords
from mi_fast.runtime.errors import UserError

HELD_OUT_PHOTO = "a held-out task uses the photo"
MISSING_PHOTO = "the photo is missing"
UNREADABLE_PHOTO = "the photo cannot be read"
DIRTY_RECORD = "the record is malformed"
OFFICIAL_TEST = "it is not in its dataset's train split"

FIRST_INSTRUCTION_SET = 1
INSTRUCTION_SET = 2  # Today's. Rewording a built-in task takes a new one; see `instruction_sets.py`.


@dataclass
class TaskResult:
    rows: dict[str, int] = field(default_factory=dict)  # By split.
    sha256: dict[str, str] = field(default_factory=dict)  # Of each split's file.
    candidates: int = 0
    dropped: dict[str, int] = field(default_factory=dict)  # By reason.
    missing_photo: str | None = None  # The first that was looked for in vain.
    dirty_record: str | None = None  # The first, with what is wrong with it.
    expected: int | None = None  # Of a held-out task, the rows that its whole official split gives.
    official_test_rows: dict[str, int] = field(
        default_factory=dict
    )  # By dataset, training rows not of its train split.
    instruction_set: int = FIRST_INSTRUCTION_SET  # Manifests of the first release name none.

    def drop(self, reason: str, count: int = 1) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + count

    def drop_dirty(self, dirty: DirtyRecords) -> None:
        if dirty.count:
            self.candidates += dirty.count
            self.drop(DIRTY_RECORD, dirty.count)
            self.dirty_record = self.dirty_record or dirty.first


@dataclass
class BuildReport:
    output: Path
    tasks: dict[str, TaskResult] = field(default_factory=dict)
    missing: dict[str, list[str]] = field(default_factory=dict)  # By dataset, the files that were not found.
    malformed: dict[str, str] = field(default_factory=dict)  # By the fault, which names a file, its dataset.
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


class IncompleteBuild(UserError):
    """Some files are malformed. All else has been built and written, as `report` tells."""

    def __init__(self, message: str, report: BuildReport) -> None:
        super().__init__(message)
        self.report = report
