"""Tells the user what a build made, or why it made nothing."""

from collections import Counter
from pathlib import Path

from mi_fast.benchmark.results import HELD_OUT_PHOTO, BuildReport
from mi_fast.runtime.console import print_table, show
from mi_fast.schema.splits import SPLITS

_FILES_IN_A_MESSAGE = 4


def print_report(report: BuildReport) -> None:
    totals = _rows_by_split(report)
    _print_tasks(report, splits=list(totals))
    _print_missing_files(report)
    _print_missing_photos(report)
    _print_dirty_records(report)
    _print_parts(report)

    lines = list(report.notes)
    if report.kept:
        lines.append(f"Kept {len(report.kept)} tasks of the earlier build in this folder.")
    overlap = report.dropped[HELD_OUT_PHOTO]
    if overlap:
        lines.append(f"Left out {overlap:,} candidate training rows on photos that held-out tasks use.")
    official: Counter[str] = Counter()
    for result in report.tasks.values():
        official.update(result.official_test_rows)
    if official:
        counts = ", ".join(f"{dataset} {count:,}" for dataset, count in official.most_common())
        lines.append(
            f"Training rows from the datasets' own splits for evaluation: {counts}. "
            "To score a model on those splits, build with --train-splits-only."
        )
    rows = ", ".join(f"{count:,} {split}" for split, count in totals.items())
    lines.append(f"Built {len(report.built)} tasks in {report.output}. Rows: {rows}.")
    show("\n".join(lines))


def describe_malformed(report: BuildReport) -> str:
    faults = [f"{dataset} is left out: {fault}" for fault, dataset in report.malformed.items()]
    unnamed = len(faults) - _FILES_IN_A_MESSAGE
    more = [f"{unnamed} more files are malformed"] if unnamed > 0 else []
    return ". ".join(faults[:_FILES_IN_A_MESSAGE] + more)


def why_nothing_was_built(report: BuildReport) -> str:
    if report.dropped:
        reason = f"every row was dropped ({_describe_drops(report.dropped)})"
        photos = _missing_photos(report)
        return f"{reason}; looked for {photos[0]}" if photos else reason
    if report.tasks:
        return "the files that were found hold no records"
    if report.malformed:
        return "no other dataset was found"
    files = [file for missing in report.missing.values() for file in missing]
    reason = f"looked for {', '.join(files[:_FILES_IN_A_MESSAGE])}"
    unnamed = len(files) - _FILES_IN_A_MESSAGE
    return f"{reason} and {unnamed} more (see `mi-fast datasets`)" if unnamed > 0 else reason


def _describe_drops(dropped: dict[str, int]) -> str:
    return "; ".join(f"{count:,}: {reason}" for reason, count in Counter(dropped).most_common())


def _rows_by_split(report: BuildReport) -> dict[str, int]:
    """Only the splits that have rows."""
    totals: Counter[str] = Counter()
    for result in report.tasks.values():
        totals.update(result.rows)
    return {split: totals[split] for split in SPLITS if totals[split]}


def _missing_photos(report: BuildReport) -> list[str]:
    return [result.missing_photo for result in report.tasks.values() if result.missing_photo]


def _print_tasks(report: BuildReport, splits: list[str]) -> None:
    lines = []
    for name, result in report.tasks.items():
        counts = [result.rows.get(split) for split in splits]
        lines.append((name, f"{result.candidates:,}", *counts, _describe_drops(result.dropped)))
    print_table(("task", "candidates", *splits, "dropped"), lines, title="Rows per task")


def _print_missing_files(report: BuildReport) -> None:
    if report.missing:
        lines = [(dataset, "\n".join(files)) for dataset, files in report.missing.items()]
        print_table(("dataset", "looked for"), lines, title="Not found (`mi-fast datasets` says where to get each)")


def _print_missing_photos(report: BuildReport) -> None:
    example_by_folder = {Path(photo).parent: photo for photo in _missing_photos(report)}
    if example_by_folder:
        lines = [(photo,) for photo in sorted(example_by_folder.values())]
        print_table(("for example",), lines, title="Missing photos")


def _print_dirty_records(report: BuildReport) -> None:
    examples = dict.fromkeys(result.dirty_record for result in report.tasks.values() if result.dirty_record)
    if examples:
        print_table(("for example",), [(example,) for example in examples], title="Malformed records")


def _print_parts(report: BuildReport) -> None:
    lines = []
    for name, result in report.tasks.items():
        found = sum(result.rows.values())
        if result.expected and found < result.expected:
            lines.append((name, f"{found:,}", f"{result.expected:,}"))
    if lines:
        print_table(("task", "found", "expected"), lines, title="Test sets that are not whole")
