"""Natural Instructions: text-only tasks, each with its definition as the instruction."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

from msgspec import Struct

from mi_fast.benchmark.parsing import read_document, read_lines
from mi_fast.benchmark.registry import is_text_task
from mi_fast.benchmark.results import Settings, TaskResult
from mi_fast.benchmark.sampling import row_writer, sample
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.rows import Dropped, Record

DATASET = "Natural Instructions"
TASK_LISTS = {"text_train": "splits/default/train_tasks.txt", "text_test": "splits/default/test_tasks.txt"}
TEST_INSTANCES = 100


class _Instance(Struct, gc=False):
    input: str
    output: list[str]
    id: str | None = None


class _TaskFile(Struct, rename="pascal"):
    definition: list[str] | str
    instances: list[_Instance]


@dataclass(frozen=True)
class TextTask:
    name: str
    split: str
    path: Path


def list_text_tasks(folder: Path) -> dict[str, TextTask]:
    lists = {split: folder / file for split, file in TASK_LISTS.items() if (folder / file).exists()}
    if not lists:
        raise UserError(f"{folder}: not a copy of {DATASET}; looked for {' and '.join(TASK_LISTS.values())}")
    listed: dict[str, TextTask] = {}
    for split, path in lists.items():
        for name in read_lines(path):
            if not is_text_task(name):
                raise UserError(f"{path}: {brief(name)} is not a task's name, such as task1146_country_capital")
            if listed.setdefault(name, TextTask(name, split, folder / "tasks" / f"{name}.json")).split != split:
                raise UserError(f"{path}: {name} is also listed as a training task")
    return listed


def write_text_task(task: TextTask, settings: Settings, staging: Path) -> TaskResult:
    file = read_document(task.path, _TaskFile)
    definition = (file.definition if isinstance(file.definition, str) else " ".join(file.definition)).strip()
    if not definition:
        raise UserError(f"{task.path}: its Definition is empty")
    testing = task.split == "text_test"
    instances = file.instances[:TEST_INSTANCES] if testing else file.instances
    has_own_ids = len({instance.id for instance in instances if instance.id}) == len(instances)

    def make(position: int) -> Record:
        instance = instances[position]
        references = list(dict.fromkeys(filter(None, map(str.strip, instance.output))))
        if not references:
            raise Dropped("it has no answer")
        return {
            "task": task.name,
            "id": instance.id if has_own_ids else str(position),
            "definition": definition,
            "input": instance.input,
            "target": references[0],
            "references": references,
        }

    result = TaskResult(candidates=len(instances))
    cap = settings.test_cap if testing else settings.cap
    with row_writer(staging, task.name, result) as write:
        for row in sample(make, len(instances), cap, Random(f"{settings.seed}/{task.name}"), result):
            write(task.split, row)
    return result
