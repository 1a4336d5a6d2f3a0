"""Raw downloads to `<output>/<split>/<task>.jsonl`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mi_fast.benchmark.catalog import locate
from mi_fast.benchmark.dirt import DirtyRecords
from mi_fast.benchmark.discovery import check_names, find_image_tasks, find_text_tasks, has_files
from mi_fast.benchmark.identity import DATASETS_WITH_GENOME_IDS, GENOME_CATALOG, PhotoIndex, read_aliases
from mi_fast.benchmark.image_tasks import Destination
from mi_fast.benchmark.jobs import DatasetJob, Job, group_by_source, shares_held_out_photos, sources_of, text_jobs
from mi_fast.benchmark.natural_instructions import list_text_tasks
from mi_fast.benchmark.output import OutputFolder, is_training_task, open_output
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.results import BuildReport, IncompleteBuild
from mi_fast.benchmark.settings import Settings
from mi_fast.benchmark.summary import describe_malformed, print_report, why_nothing_was_built
from mi_fast.benchmark.workers import run_jobs
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import naming
from mi_fast.runtime.outputs import Guard
from mi_fast.schema.splits import SPLITS

__all__ = ["BuildReport", "IncompleteBuild", "build", "print_report"]

_NO_CATALOG_NOTE = (
    f"Without {GENOME_CATALOG}, Visual Genome ids cannot be matched to COCO's: "
    "a photo that has both may be in training and also in a held-out task or in validation."
)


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
    train_splits_only: bool = False,
    workers: int | None = None,
    overwrite: bool = False,
) -> BuildReport:
    """Builds each of `tasks` (default: all) whose files are found. The same inputs and seed give the same bytes.

    `cap` limits a training task's train and valid rows together. Every Natural Instructions task is built unless
    `tasks` names some of them. Tasks that an earlier build left in `output` stay, if it had the same settings.
    A task that comes out otherwise than it did then is replaced only with `overwrite`.

    A malformed file costs the tasks that read it. The others are written, and then `IncompleteBuild` is raised.
    """
    settings = Settings(
        cap=cap,
        test_cap=test_cap,
        valid_fraction=valid_fraction,
        seed=seed,
        keep_overlap=keep_overlap,
        train_splits_only=train_splits_only,
    )
    if workers is not None and workers < 1:
        raise UserError(f"workers={workers} must be 1 or more")
    for given in (raw, natural_instructions):
        if given and not given.is_dir():
            raise UserError(f"{given}: no such folder")
    listed = list_text_tasks(natural_instructions) if natural_instructions else {}
    check_names(tasks, raw, listed)

    report = BuildReport(output)
    image_tasks = find_image_tasks(raw, tasks, report) if raw else []
    text_tasks = find_text_tasks(natural_instructions, listed, tasks, report) if natural_instructions else []
    names = image_tasks + [task.name for task in text_tasks]

    with naming(output), open_output(output, settings) as folder, _naming_malformed_files(report):
        # Other settings are refused before any file is read. Other held-out photos show only after that.
        folder.check_compatible(names, photo_index=None)
        jobs: list[Job] = []
        fingerprint = None
        if raw:
            jobs, fingerprint = _prepare_datasets(raw, image_tasks, settings, folder, workers=workers, report=report)
        folder.check_compatible(names, photo_index=fingerprint)

        jobs += text_jobs(text_tasks, settings, folder.staging)
        for outcome in run_jobs("Building", jobs, workers):
            report.tasks |= outcome.tasks
            report.malformed |= outcome.malformed
        # Jobs finish in any order.
        report.tasks = {name: report.tasks[name] for name in names if name in report.tasks}
        report.malformed = dict(sorted(report.malformed.items()))
        folder.check_compatible(report.tasks, photo_index=fingerprint)  # A task that failed keeps its earlier files.
        if not report.built:
            raise UserError(f"{raw or natural_instructions}: nothing could be built: {why_nothing_was_built(report)}")
        folder.commit(report, fingerprint, Guard(overwrite=overwrite))
    if report.malformed:
        raise IncompleteBuild(f"{describe_malformed(report)}. All else was built", report)
    return report


@contextmanager
def _naming_malformed_files(report: BuildReport) -> Iterator[None]:
    """A refusal may follow from them, and no report is printed then."""
    try:
        yield
    except UserError as error:
        if not report.malformed:
            raise
        raise UserError(f"{describe_malformed(report)}. {error}") from None


def _prepare_datasets(
    raw: Path, names: list[str], settings: Settings, folder: OutputFolder, *, workers: int | None, report: BuildReport
) -> tuple[list[Job], str | None]:
    """Reads the held-out tasks whose photos training must avoid, and builds those of them that are in `names`.

    Returns the jobs for the rest of `names`, and the photo index's fingerprint if they depend on the index.
    """
    destination = _destination(raw, folder)

    def jobs_for(tasks: list[str], index: PhotoIndex) -> list[Job]:
        return [
            DatasetJob(
                root=raw, names=group, wanted=frozenset(names), index=index, settings=settings, destination=destination
            )
            for group in group_by_source(tasks)
        ]

    sharing_photos = [name for name in TASKS if shares_held_out_photos(name) and has_files(raw, name)]
    needs_index = any(is_training_task(name) or name in sharing_photos for name in names)
    if not needs_index:
        return jobs_for(names, PhotoIndex()), None

    avoided = [] if settings.keep_overlap else sharing_photos
    held_out_keys: dict[str, set[str]] = {}
    for outcome in run_jobs("Reading held-out tasks", jobs_for(avoided, PhotoIndex()), workers):
        report.tasks |= outcome.tasks
        report.malformed |= outcome.malformed
        held_out_keys |= outcome.held_out_keys
    if not settings.keep_overlap:
        _check_kept_tasks_are_avoided(raw, folder, list(held_out_keys))

    aliases = _aliases(raw, report)
    index = PhotoIndex.of(aliases or {}, held_out_keys=set().union(*held_out_keys.values()))
    datasets = {source.dataset for source in sources_of(names + avoided) if source.present(raw)}
    if aliases is None and datasets & DATASETS_WITH_GENOME_IDS:
        report.notes.append(_NO_CATALOG_NOTE)
    remaining = [name for name in names if name not in avoided]
    return jobs_for(remaining, index), index.fingerprint()


def _aliases(raw: Path, report: BuildReport) -> dict[str, str] | None:
    """None without a usable catalog."""
    catalog = locate(raw, GENOME_CATALOG)
    if catalog is None:
        return None
    dirty = DirtyRecords()
    try:
        aliases = read_aliases(catalog, dirty)
    except UserError as error:
        report.malformed[str(error)] = "Visual Genome's catalog"
        return None
    if dirty.count:
        report.notes.append(f"{dirty.count:,} photos cannot be matched to other datasets', such as {dirty.first}")
    return aliases


def _destination(raw: Path, folder: OutputFolder) -> Destination:
    # Both ends are resolved because `..` climbs from a link's target, not from the link.
    raw_from: dict[str, str] = {}
    for split in SPLITS:
        raw_from[split] = os.path.relpath(raw.resolve(), start=(folder.path / split).resolve())
    return Destination(staging=folder.staging, raw_from=raw_from)


def _check_kept_tasks_are_avoided(raw: Path, folder: OutputFolder, avoided: list[str]) -> None:
    """A held-out task of an earlier build stays in the folder, so its photos must stay out of training too."""
    for name in folder.kept_beside(avoided):
        if name in TASKS and shares_held_out_photos(name):
            raise UserError(
                f"{folder.path}: holds {name}, but {raw} lacks sound files of it, so its photos cannot be avoided"
            )
