"""Natural Instructions: text-only tasks, each with its definition as the instruction."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

from msgspec import Struct

from mi_fast.benchmark.fields import NO_ANSWER
from mi_fast.benchmark.parsing import read_document, read_lines
from mi_fast.benchmark.registry import is_text_task
from mi_fast.benchmark.results import INSTRUCTION_SET, TaskResult
from mi_fast.benchmark.sampling import sample
from mi_fast.benchmark.settings import Settings
from mi_fast.benchmark.task_files import record_writer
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
    """The tasks that the folder's lists name, whether or not their files are there."""
    lists = {split: folder / file for split, file in TASK_LISTS.items() if (folder / file).exists()}
    if not lists:
        raise UserError(f"{folder}: not a copy of {DATASET}; looked for {' and '.join(TASK_LISTS.values())}")
    listed: dict[str, TextTask] = {}
    for split, path in lists.items():
        for name in read_lines(path):
            if not is_text_task(name):
                raise UserError(f"{path}: {brief(name)} is not a task's name, such as task1146_country_capital")
            if name in listed and listed[name].split != split:
                raise UserError(f"{path}: {name} is also listed as a training task")
            listed[name] = TextTask(name=name, split=split, path=folder / "tasks" / f"{name}.json")
    return listed


def _definition(file: _TaskFile, path: Path) -> str:
    definition = file.definition if isinstance(file.definition, str) else " ".join(file.definition)
    if not definition.strip():
        raise UserError(f"{path}: its Definition is empty")
    return definition.strip()


def _references(instance: _Instance) -> list[str]:
    """The answers that are not blank, each once."""
    answers = [answer.strip() for answer in instance.output if answer.strip()]
    if not answers:
        raise Dropped(NO_ANSWER)
    return list(dict.fromkeys(answers))


def write_text_task(task: TextTask, settings: Settings, staging: Path) -> TaskResult:
    file = read_document(task.path, _TaskFile)
    definition = _definition(file, task.path)
    if task.split == "text_test":
        instances = file.instances[:TEST_INSTANCES]
        cap = settings.test_cap
    else:
        instances = file.instances
        cap = settings.cap
    distinct_ids = {instance.id for instance in instances if instance.id}
    has_own_ids = len(distinct_ids) == len(instances)

    def make(position: int) -> Record:
        instance = instances[position]
        references = _references(instance)
        return {
            "task": task.name,
            "id": instance.id if has_own_ids else str(position),
            "definition": definition,
            "input": instance.input,
            "target": references[0],
            "references": references,
        }

    result = TaskResult(candidates=len(instances), instruction_set=INSTRUCTION_SET)
    rng = Random(f"{settings.seed}/{task.name}")
    with record_writer(staging, task.name, result) as write:
        for record in sample(make, count=len(instances), cap=cap, rng=rng, result=result):
            write(task.split, record)
    return result
