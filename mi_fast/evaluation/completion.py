"""Gives lines that hold only `task`, `id`, `instruction` and `prediction` the rest, from the rows that they answer."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mi_fast.data.box_input import to_corners
from mi_fast.data.dataset import Dataset
from mi_fast.evaluation.evaluate import check_can_be_scored
from mi_fast.evaluation.lines import row_facts, row_id
from mi_fast.evaluation.predictions import (
    Lines,
    answer_rule_of,
    box_format_of,
    is_of_an_evaluation,
    required,
    spelt,
    task_and_instruction,
)
from mi_fast.evaluation.surveys import Survey
from mi_fast.evaluation.task_sizes import TaskSizes
from mi_fast.evaluation.text_boxes import TextBoxes
from mi_fast.runtime.errors import UserError, brief, counted, located, suggestion
from mi_fast.schema.rows import Record, Row
from mi_fast.schema.scores import Origin
from mi_fast.schema.values import parse_value

_KEYS_OF_THE_ANSWER = ("raw", "truncated", "target_rank")
_MOST_NAMED = 3  # Of each kind of fault.


class _Cell(NamedTuple):
    row: int  # Its index in the dataset.
    instruction: int


class _Given(NamedTuple):
    place: str
    record: Record


class _Faults:
    """Lines that do not fit the rows. All are counted, so that one message shows what kind of trouble it is."""

    def __init__(self) -> None:
        self.missing: list[str] = []
        self.extra: list[str] = []
        self.repeated: list[str] = []

    def check(self, lines: Lines) -> None:
        found = []
        for kind, faults in (("missing", self.missing), ("extra", self.extra), ("repeated", self.repeated)):
            if faults:
                more = "; ..." if len(faults) > _MOST_NAMED else ""
                found.append(f"{counted(len(faults), f'{kind} line')} ({'; '.join(faults[:_MOST_NAMED])}{more})")
        if found:
            hint = "; for a part of the data, give the same --tasks, --max-rows-per-task and --seed as to `render`"
            raise UserError(f"{lines.path}: does not fit the data: {', '.join(found)}{hint if self.missing else ''}")


def _named(task: str, own_id: object, instruction: int) -> str:
    return f"task {task}, id {brief(own_id)}, instruction {instruction}"


class CompletedLines(Lines):
    """The lines that `evaluate` would have written for these answers. `rows` are sorted indices of `dataset`."""

    are_completed = True

    def __init__(
        self, given: Lines, dataset: Dataset, rows: np.ndarray, *, origin: Origin, text_boxes: TextBoxes
    ) -> None:
        super().__init__(given.path, given.answer_rule)
        self._text_boxes = text_boxes
        self._rows = {index: dataset[index] for index in rows.tolist()}
        self._indices: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))  # By task and id.
        self._settle_and_index()

        cells = self._matched(given)
        sizes = TaskSizes(dataset, rows, origin)
        self._records = []
        for index, row in self._rows.items():
            facts = row_facts(row, sizes.of_row(index))
            for instruction in range(len(row.templates)):
                place, record = cells.pop(_Cell(index, instruction))
                with located(place):
                    answer = self._answer_facts(row, record)
                head = {"task": row.task, "id": row_id(row, index), "row": index, "instruction": instruction}
                self._records.append((place, {**head, **answer, **facts, "prompt": record.get("prompt")}))
        text_boxes.check(given.path)

    def _settle_and_index(self) -> None:
        """A line may name its task as the data does, or as `evaluate` does where it scores some rows apart."""
        surveys: dict[str, Survey] = defaultdict(Survey)
        for row in self._rows.values():
            check_can_be_scored(row)
            surveys[row.task].add(row, len(row.templates))
        for index, row in self._rows.items():
            task = row.task
            surveys[task].settle(row, len(row.templates))
            for name in {task, row.task}:
                self._indices[name][spelt(row_id(row, index))].append(index)

    def _index_of(self, task: str, record: Record) -> int | None:
        indices = self._indices.get(task, {}).get(spelt(required(record, "id")), [])
        if len(indices) < 2:
            return indices[0] if indices else None
        if record.get("row") is None:
            places = " and ".join(self._rows[index].place for index in indices[:2])
            raise UserError(f"{places} have the same id, so the line needs the `row` that `render` gave it")
        stated = spelt(record["row"])
        return next((index for index in indices if str(index) == stated), None)

    def _why_extra(self, task: str, index: int | None) -> str:
        if task not in self._indices:
            return f"no such task{suggestion(task, self._indices)}"
        if index is None:
            return "no such row"
        return f"the row has {counted(len(self._rows[index].templates), 'instruction')}, counted from 0"

    def _matched(self, given: Lines) -> dict[_Cell, _Given]:
        cells: dict[_Cell, _Given] = {}
        faults = _Faults()
        for place, record in given.records():
            with located(place):
                task, instruction = task_and_instruction(record)
                index = self._index_of(task, record)
            name = f"line {place.rpartition(':')[2]}: {_named(task, record['id'], instruction)}"
            if index is None or instruction >= len(self._rows[index].templates):
                faults.extra.append(f"{name}: {self._why_extra(task, index)}")
            elif earlier := cells.get(_Cell(index, instruction)):
                faults.repeated.append(f"{name}, as line {earlier.place.rpartition(':')[2]}")
            else:
                cells[_Cell(index, instruction)] = _Given(place, record)

        for index, row in self._rows.items():
            for instruction in range(len(row.templates)):
                if _Cell(index, instruction) not in cells:
                    faults.missing.append(_named(row.task, row_id(row, index), instruction))
        faults.check(given)
        return cells

    def _answer_facts(self, row: Row, record: Record) -> Record:
        """Boxes come out as corners in pixels, like the row's."""
        box_format = box_format_of(record)
        required(record, "prediction")
        facts: Record = {}
        for key in ("prediction", "ranked"):
            if (written := record.get(key)) is None:
                continue
            with located(key):
                value = parse_value(written, lambda box: to_corners(box, box_format))
            if isinstance(written, str) and not is_of_an_evaluation(record):
                value = self._text_boxes.read(row, written, box_format)
                if key == "prediction" and value.kind != "text":
                    facts["raw"] = written
            facts[key] = value.to_json()
        facts |= {key: record[key] for key in _KEYS_OF_THE_ANSWER if record.get(key) is not None}
        facts["answer_rule"] = self.answer_rule or answer_rule_of(record)
        facts["decode"] = record.get("decode") or "free"
        return facts

    def records(self) -> Iterator[tuple[str, Record]]:
        return iter(self._records)
