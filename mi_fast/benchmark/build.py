"""Raw downloads to `<output>/<split>/<task>.jsonl`."""

import os
from collections.abc import Sequence
from pathlib import Path

from mi_fast.benchmark import natural_instructions as text
from mi_fast.benchmark.identity import GENOME_CATALOG, PhotoIndex
from mi_fast.benchmark.jobs import DatasetJob, Job, group_by_dataset, shares_held_out_photos, sources_of, text_jobs
from mi_fast.benchmark.output import OutputFolder, is_training_task, open_output
from mi_fast.benchmark.registry import TASKS, is_text_task
from mi_fast.benchmark.results import BuildReport, Settings, describe_drops, print_report
from mi_fast.benchmark.sampling import Destination
from mi_fast.benchmark.workers import run_jobs
from mi_fast.runtime.errors import UserError, suggestion
from mi_fast.runtime.files import naming
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.splits import SPLITS

__all__ = ["BuildReport", "build", "print_report"]

_GENOME_ID_DATASETS = frozenset(("Visual Genome", "Visual7W", "GQA", "VAW"))
_FILES_IN_A_MESSAGE = 4


def build(
    raw: Path | None,
    output: Path,
    *,
    tasks: Sequence[str] | None = None,
    natural_instructions: Path | None = None,
    cap: int | None = 10_000,
    test_cap: int | None = None,
    valid_fraction: float = 0.02,
    seed: int = 0,
    keep_overlap: bool = False,
    workers: int | None = None,
    overwrite: bool = False,
) -> BuildReport:
    """Builds each of `tasks` (default: all) whose files are found. The same inputs and seed give the same bytes.

    `cap` limits a training task's train and valid rows together. Every Natural Instructions task is built unless
    `tasks` names some of them. Tasks that an earlier build left in `output` stay, if it had the same settings.
    A task that comes out otherwise than it did then is replaced only with `overwrite`.
    """
    settings = Settings(cap, test_cap, valid_fraction, seed, keep_overlap)
    if workers is not None and workers < 1:
        raise UserError(f"workers={workers} must be 1 or more")
    for given in (raw, natural_instructions):
        if given and not given.is_dir():
            raise UserError(f"{given}: no such folder")
    listed = text.list_text_tasks(natural_instructions) if natural_instructions else {}
    _check_names(tasks, raw, listed)
    report = BuildReport(output)
    names = _find_tasks(raw, tasks, report) if raw else []
    text_tasks = _find_text_tasks(natural_instructions, listed, tasks, report) if natural_instructions else []
    order = [*names, *(task.name for task in text_tasks)]
    with naming(output), open_output(output, settings) as folder:
        folder.check_compatible(order, photo_index=None)
        jobs, fingerprint = _prepare_datasets(raw, names, settings, folder, workers, report) if raw else ([], None)
        folder.check_compatible(order, fingerprint)
        for outcome in run_jobs("Building", [*jobs, *text_jobs(text_tasks, settings, folder.staging)], workers):
            report.tasks |= outcome.tasks
        report.tasks = {name: report.tasks[name] for name in order}
        if not report.built:
            raise UserError(f"{raw or natural_instructions}: nothing could be built: {_why_nothing(report)}")
        folder.commit(report, fingerprint, Guard(overwrite=overwrite))
    return report


def _check_names(tasks: Sequence[str] | None, raw: Path | None, listed: dict[str, text.TextTask]) -> None:
    if raw is None and not listed:
        raise UserError("nothing to build: give a folder of raw datasets, or of Natural Instructions, or both")
    if tasks is not None and not tasks:
        raise UserError("nothing to build: the list of tasks is empty")
    for name in tasks or ():
        if name in TASKS and raw is None:
            raise UserError(f"{name} needs a folder of raw datasets")
        if is_text_task(name) and not listed:
            raise UserError(f"{name} needs the folder of Natural Instructions")
        if name not in TASKS and name not in listed:
            raise UserError(f"unknown task {name!r}{suggestion(name, [*TASKS, *listed])}")


def _has_files(raw: Path, name: str) -> bool:
    return any(source.present(raw) for source in sources_of([name]))


def _find_tasks(raw: Path, tasks: Sequence[str] | None, report: BuildReport) -> list[str]:
    wanted = [name for name in TASKS if tasks is None or name in tasks]
    for source in sources_of(wanted):
        if missing := source.missing(raw):
            report.missing.setdefault(source.dataset, []).extend(missing)
    return [name for name in wanted if _has_files(raw, name)]


def _find_text_tasks(
    folder: Path, listed: dict[str, text.TextTask], tasks: Sequence[str] | None, report: BuildReport
) -> list[text.TextTask]:
    wanted = [task for task in listed.values() if task.name in (tasks or ())] or list(listed.values())
    files = [*(folder / file for file in text.TASK_LISTS.values()), *(task.path for task in wanted)]
    if missing := [path.relative_to(folder).as_posix() for path in files if not path.exists()]:
        report.missing[text.DATASET] = missing
    return [task for task in wanted if task.path.exists()]


def _prepare_datasets(
    raw: Path, names: list[str], settings: Settings, folder: OutputFolder, workers: int | None, report: BuildReport
) -> tuple[list[Job], str | None]:
    """Reads the held-out tasks that training must avoid. Returns the other jobs, and the photo index's fingerprint."""
    # Both ends are resolved because `..` climbs from a link's target, not from the link.
    raw_from = {split: os.path.relpath(raw.resolve(), (folder.path / split).resolve()) for split in SPLITS}
    destination = Destination(folder.staging, raw_from)

    def jobs(tasks: list[str], index: PhotoIndex) -> list[Job]:
        groups = group_by_dataset(tasks)
        return [DatasetJob(raw, group, frozenset(names), index, settings, destination) for group in groups]

    shared = [name for name in TASKS if shares_held_out_photos(name) and _has_files(raw, name)]
    if not any(map(is_training_task, names)) and not set(shared).intersection(names):
        return jobs(names, PhotoIndex()), None
    first = [] if settings.keep_overlap else shared
    for name in folder.kept_beside(shared):
        if name in TASKS and shares_held_out_photos(name) and not settings.keep_overlap:
            raise UserError(f"{folder.path}: holds {name}, but {raw} lacks its files, so its photos cannot be avoided")
    held_out_keys: set[str] = set()
    for outcome in run_jobs("Reading held-out tasks", jobs(first, PhotoIndex()), workers):
        report.tasks |= outcome.tasks
        held_out_keys |= outcome.held_out_keys
    index = PhotoIndex.read(raw, held_out_keys)
    datasets = {source.dataset for source in sources_of([*names, *first]) if source.present(raw)}
    if not index.genome_sizes and datasets & _GENOME_ID_DATASETS:
        report.notes.append(
            f"Without {GENOME_CATALOG}, Visual Genome ids cannot be matched to COCO's: "
            "a photo that has both may be in training and also in a held-out task or in validation."
        )
    return jobs([name for name in names if name not in first], index), index.fingerprint()


def _why_nothing(report: BuildReport) -> str:
    if report.dropped:
        photo = next((result.missing_photo for result in report.tasks.values() if result.missing_photo), None)
        return f"every row was dropped ({describe_drops(report.dropped)})" + (f"; looked for {photo}" if photo else "")
    if report.tasks:
        return "the files that were found hold no records"
    files = [file for missing in report.missing.values() for file in missing]
    more = (
        f" and {len(files) - _FILES_IN_A_MESSAGE} more (see docs/benchmark.md)" if files[_FILES_IN_A_MESSAGE:] else ""
    )
    return f"looked for {', '.join(files[:_FILES_IN_A_MESSAGE])}{more}"
