"""A built task keeps the instructions that it was built for, so that its scores stay comparable and resumable."""

from pathlib import Path

from mi_fast.benchmark.manifest import built_tasks
from mi_fast.benchmark.registry import INSTRUCTIONS_FOLDER
from mi_fast.benchmark.results import FIRST_INSTRUCTION_SET
from mi_fast.runtime.files import read_yaml


def first_instructions() -> dict[str, tuple[str, ...]]:
    """Only of the tasks that are now worded otherwise."""
    document, _ = read_yaml(INSTRUCTIONS_FOLDER / "first_release.yaml")
    return {task: tuple(texts) for task, texts in document.items()}


def earlier_instructions(folder: Path) -> dict[str, tuple[str, ...]]:
    """By task, the instructions that take the place of today's for the rows in `folder`."""
    tasks = built_tasks(folder)
    built_since = {name for name, result in tasks.items() if result.instruction_set != FIRST_INSTRUCTION_SET}
    if len(built_since) == len(tasks):
        return {}
    # Tasks that the folder lacks are included, since a probe borrows their instructions.
    return {task: texts for task, texts in first_instructions().items() if task not in built_since}
