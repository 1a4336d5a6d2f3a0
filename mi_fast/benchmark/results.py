"""The settings of a build, what it made of each task, and the table that shows this."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from mi_fast.runtime.console import print_table, show
from mi_fast.runtime.errors import UserError
from mi_fast.schema.splits import SPLITS

HELD_OUT_PHOTO = "a held-out task uses the photo"
MISSING_PHOTO = "the photo is missing"


@dataclass(frozen=True)
class Settings:
    cap: int | None
    test_cap: int | None
    valid_fraction: float
    seed: int
    keep_overlap: bool

    def __post_init__(self) -> None:
        for name, cap in (("cap", self.cap), ("test_cap", self.test_cap)):
            if cap is not None and cap < 1:
                raise UserError(f"{name}={cap} would keep no row; give 1 or more")
        if not 0 <= self.valid_fraction < 1:
            raise UserError(f"valid_fraction={self.valid_fraction} must be at least 0 and below 1")


@dataclass
class TaskResult:
    """`rows` and `sha256` are by split, `dropped` by reason. `missing_photo` is one path that was looked for."""

    rows: dict[str, int] = field(default_factory=dict)
    sha256: dict[str, str] = field(default_factory=dict)
    candidates: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    missing_photo: str | None = None

    def drop(self, reason: str, count: int = 1) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + count


@dataclass
class BuildReport:
    """`missing` lists by dataset the files that were looked for; `kept` names the tasks of an earlier build."""

    output: Path
    tasks: dict[str, TaskResult] = field(default_factory=dict)
    missing: dict[str, list[str]] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def built(self) -> list[str]:
        return [name for name, result in self.tasks.items() if result.rows]

    @property
    def dropped(self) -> Counter[str]:
        return sum((Counter(result.dropped) for result in self.tasks.values()), Counter())


def describe_drops(dropped: dict[str, int]) -> str:
    return "; ".join(f"{count:,}: {reason}" for reason, count in Counter(dropped).most_common())


def print_report(report: BuildReport) -> None:
    results = report.tasks.values()
    totals = {split: sum(result.rows.get(split, 0) for result in results) for split in SPLITS}
    splits = [split for split in SPLITS if totals[split]]
    print_table(
        ("task", "candidates", *splits, "dropped"),
        (
            (name, f"{each.candidates:,}", *(each.rows.get(split) for split in splits), describe_drops(each.dropped))
            for name, each in report.tasks.items()
        ),
        title="Rows per task",
    )
    if report.missing:
        missing = ((dataset, "\n".join(files)) for dataset, files in report.missing.items())
        print_table(("dataset", "looked for"), missing, title="Not found (docs/benchmark.md says where to get each)")
    photos = sorted(
        {str(Path(each.missing_photo).parent): each.missing_photo for each in results if each.missing_photo}.values()
    )
    if photos:
        print_table(("for example",), ((path,) for path in photos), title="Missing photos")
    lines = [*report.notes]
    if report.kept:
        lines.append(f"Kept {len(report.kept)} tasks of the earlier build in this folder.")
    if overlap := report.dropped[HELD_OUT_PHOTO]:
        lines.append(f"Left out {overlap:,} candidate training rows on photos that held-out tasks use.")
    rows = ", ".join(f"{totals[split]:,} {split}" for split in splits)
    lines.append(f"Built {len(report.built)} tasks in {report.output}. Rows: {rows}.")
    show("\n".join(lines))
