"""Which of the tasks that a build is asked for have their files. Files that are missing are noted in the report."""

from collections.abc import Sequence
from pathlib import Path

from mi_fast.benchmark import natural_instructions
from mi_fast.benchmark.jobs import sources_of
from mi_fast.benchmark.natural_instructions import TextTask
from mi_fast.benchmark.registry import TASKS, is_text_task
from mi_fast.benchmark.results import BuildReport
from mi_fast.runtime.errors import UserError, suggestion


def check_names(asked: Sequence[str] | None, raw: Path | None, listed: dict[str, TextTask]) -> None:
    """Refuses a name that is no task, or whose folder was not given. `listed` has Natural Instructions' tasks."""
    if raw is None and not listed:
        raise UserError("nothing to build: give a folder of raw datasets, or of Natural Instructions, or both")
    if asked is None:
        return
    if not asked:
        raise UserError("nothing to build: the list of tasks is empty")
    for name in asked:
        if name in TASKS and raw is None:
            raise UserError(f"{name} needs a folder of raw datasets")
        if is_text_task(name) and not listed:
            raise UserError(f"{name} needs the folder of Natural Instructions")
        if name not in TASKS and name not in listed:
            raise UserError(f"unknown task {name!r}{suggestion(name, [*TASKS, *listed])}")


def has_files(raw: Path, name: str) -> bool:
    """Whether at least part of one of the task's datasets is there."""
    return any(source.present(raw) for source in sources_of([name]))


def find_image_tasks(raw: Path, asked: Sequence[str] | None, report: BuildReport) -> list[str]:
    wanted = [name for name in TASKS if asked is None or name in asked]
    for source in sources_of(wanted):
        missing = source.missing(raw)
        if missing:
            report.missing.setdefault(source.dataset, []).extend(missing)
    return [name for name in wanted if has_files(raw, name)]


def find_text_tasks(
    folder: Path, listed: dict[str, TextTask], asked: Sequence[str] | None, report: BuildReport
) -> list[TextTask]:
    """Those of `listed` that are asked for by name, or all of them if none is."""
    wanted = list(listed.values())
    if asked and any(name in listed for name in asked):
        wanted = [task for task in wanted if task.name in asked]

    paths = [folder / file for file in natural_instructions.TASK_LISTS.values()]
    paths += [task.path for task in wanted]
    missing = [path.relative_to(folder).as_posix() for path in paths if not path.exists()]
    if missing:
        report.missing[natural_instructions.DATASET] = missing
    return [task for task in wanted if task.path.exists()]
