"""Natural Instructions: text-only tasks, each with its definition as the instruction."""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from msgspec import Raw, Struct

from mi_fast.benchmark.completeness import rows_of_whole_split
from mi_fast.benchmark.dirt import DirtyRecords
from mi_fast.benchmark.fields import NO_ANSWER
from mi_fast.benchmark.parsing import decode_each, read_document, read_lines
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
    instances: list[Raw]


class Instances(NamedTuple):
    definition: str
    by_position: dict[int, _Instance]  # In the file.
    dirty: DirtyRecords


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


def read_text_task(task: TextTask) -> Instances:
    """Raises UserError for a malformed file."""
    dirty = DirtyRecords()
    file = read_document(task.path, _TaskFile, dirty)
    # A test task is its first instances, so a dirty one must not let a later one in.
    wanted = file.instances[:TEST_INSTANCES] if task.split == "text_test" else file.instances
    sound = dict(decode_each(wanted, _Instance, f"{task.path}: $.Instances", dirty))
    if dirty.count and not sound:
        raise UserError(f"{dirty.first}; the file has no sound record")
    return Instances(_definition(file, task.path), by_position=sound, dirty=dirty)


def write_text_task(task: TextTask, read: Instances, settings: Settings, staging: Path) -> TaskResult:
    is_test = task.split == "text_test"
    cap = settings.test_cap if is_test else settings.cap
    positions = list(read.by_position)
    instances = list(read.by_position.values())
    distinct_ids = {instance.id for instance in instances if instance.id}
    has_own_ids = len(distinct_ids) == len(instances)

    def make(number: int) -> Record:
        instance = instances[number]
        references = _references(instance)
        return {
            "task": task.name,
            "id": instance.id if has_own_ids else str(positions[number]),
            "definition": read.definition,
            "input": instance.input,
            "target": references[0],
            "references": references,
        }

    result = TaskResult(candidates=len(instances), instruction_set=INSTRUCTION_SET)
    result.drop_dirty(read.dirty)
    rng = Random(f"{settings.seed}/{task.name}")
    with record_writer(staging, task.name, result) as write:
        for record in sample(make, count=len(instances), cap=cap, rng=rng, result=result):
            write(task.split, record)
    if is_test:
        result.expected = rows_of_whole_split(task.name, result)
    return result
