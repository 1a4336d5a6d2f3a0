"""The lines of a predictions file, from any model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mi_fast.benchmark.registry import TASKS, is_text_task
from mi_fast.data.box_input import BOX_FORMATS, boxes_in_text, check_corners, check_is_no_bare_list, to_corners
from mi_fast.data.formats import is_table, records
from mi_fast.data.rows import MAX_INSTRUCTIONS, answer_kind, task_of
from mi_fast.metrics.registry import METRICS, default_metric
from mi_fast.runtime.errors import UserError, brief, located, misspelling
from mi_fast.schema.geometry import Box
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.predictions import Prediction
from mi_fast.schema.rows import Record
from mi_fast.schema.values import Value, is_box, parse_value, scalar_text

_MAX_INDEX_DIGITS = 9  # Python refuses to convert a very long number.
_PUBLISHED_TEXT_TASK = re.compile(r"task\d{3}")  # Natural Instructions pads its numbers: task001_, task1146_.


@dataclass
class TaskOutline:
    """What only all of a task's lines together can tell."""

    instructions: int = 0
    kinds: set[str] = field(default_factory=set)  # Of the references, on lines that name no metric.
    has_empty_list: bool = False

    @property
    def output(self) -> str:
        """As `evaluate` decides it: `[]` is no text among texts, and no object otherwise."""
        if self.kinds == {"text"}:
            return "text"
        return "boxes" if self.has_empty_list or "boxes" in self.kinds else "box"


def _required(record: Record, key: str) -> Any:
    if record.get(key) is None:
        raise UserError(f"the line has no {key!r}{misspelling(key, record.keys() - {key})}")
    return record[key]


def _task_and_instruction(record: Record) -> tuple[str, int]:
    task = task_of(_required(record, "task"), unnamed="")
    index = (scalar_text(_required(record, "instruction")) or "").strip()
    if not index.isdecimal() or len(index) > _MAX_INDEX_DIGITS or int(index) >= MAX_INSTRUCTIONS:
        raise UserError(f"instruction is the template's index, such as 0, not {brief(record['instruction'])}")
    return task, int(index)


def _box_format(record: Record) -> str | None:
    box_format = record.get("box_format") or None
    if box_format is not None and box_format not in BOX_FORMATS:
        raise UserError(f"box_format is one of {', '.join(BOX_FORMATS)}, not {brief(box_format)}")
    return box_format


def _right_values(record: Record, key: str) -> tuple[Value, ...]:
    """References or options. Unlike a model's answer, each must be a sound box if it is one at all."""
    box_format = _box_format(record)

    def make_box(given: Box) -> Box:
        check_corners(given, box_format)
        return to_corners(given, box_format)

    def value(raw: object) -> Value:
        is_box_as_text = isinstance(raw, str) and raw.lstrip().startswith("[") and boxes_in_text(raw)
        if is_box_as_text and not record.get("metric"):
            raise UserError(
                f"{brief(raw)} is text; write a box as four numbers without quotes, or name a `metric` for text"
            )
        return parse_value(raw, make_box)

    written = record.get(key)
    if written is None:
        return ()
    with located(key):
        listed = written if isinstance(written, list) else [written]
        return tuple([value(raw) for raw in listed])


def _references(record: Record) -> tuple[Value, ...]:
    _required(record, "references")
    references = _right_values(record, "references")
    if not references:
        raise UserError('references is empty; for "no object", write [[]]')
    return references


def _answer(record: Record, key: str, asks_for_boxes: bool) -> Value:
    raw = record[key]
    if asks_for_boxes and isinstance(raw, str) and (boxes := boxes_in_text(raw)) is not None:
        raw = boxes[0] if len(boxes) == 1 else boxes  # Most models can only write a box as text.
    box_format = _box_format(record)
    with located(key):
        return parse_value(raw, lambda given: to_corners(given, box_format))


def _metric(record: Record, task: str, references: Sequence[Value], outline: TaskOutline) -> str:
    if named := record.get("metric"):
        if not isinstance(named, str) or named not in METRICS:
            raise UserError(f"metric is one of {', '.join(METRICS)}, not {brief(named)}")
        return named
    if task in TASKS:
        return TASKS[task].metric
    output = "text" if answer_kind(references) == "text" else outline.output
    return default_metric(output, has_options=bool(record.get("options")))


def _check_references_fit(record: Record, references: Sequence[Value], metric: str, answer: Value) -> None:
    """Above all, that they have not one level of brackets too few."""
    written = record["references"]
    kind = answer_kind(references)
    # Four bare numbers are four right answers, such as counts, unless a box is plainly meant.
    is_bare_box = is_box(written) and bool(answer.boxes or boxes_in_text(answer.text))
    if is_bare_box or (kind == "text" and "text" not in METRICS[metric].outputs):
        raise UserError(
            f"references is a list of right answers, so one box is [[x0, y0, x1, y1]], not {brief(written)}"
        )
    if kind not in BOX_OUTPUTS or record.get("options"):
        return
    if kind not in METRICS[metric].outputs:
        raise UserError(f"the metric {metric} cannot score boxes")
    may_be_a_list = len(answer.boxes) > 1 and not record.get("metric")
    if metric == default_metric("boxes", has_options=False) or may_be_a_list:
        check_is_no_bare_list(references)


def _is_true(raw: object) -> bool:
    """In a table, it is text."""
    return raw in (True, "true")


def _is_of_a_text_task(record: Record, task: str) -> bool:
    """`evaluate` has seen the row, and says so. Otherwise the name must tell."""
    if (stated := record.get("text_task")) is not None:
        return _is_true(stated)
    has_published_name = is_text_task(task) and _PUBLISHED_TEXT_TASK.match(task) is not None
    return has_published_name and not record.get("image")


def _spelt(raw: object) -> str:
    return scalar_text(raw) or repr(raw)


def _parse(record: Record, place: str, outlines: Mapping[str, TaskOutline]) -> Prediction:
    task, instruction = _task_and_instruction(record)
    _required(record, "prediction")
    references = _references(record)
    metric = _metric(record, task, references, outlines[task])
    asks_for_boxes = answer_kind(references) in BOX_OUTPUTS or "text" not in METRICS[metric].outputs
    value = _answer(record, "prediction", asks_for_boxes)

    is_from_evaluate = "row" in record and "prompt" in record
    if not is_from_evaluate:
        _check_references_fit(record, references, metric, value)

    row_id = _required(record, "id")
    image = record.get("image")
    return Prediction(
        place=place,
        task=task,
        id=row_id,
        row=f"{_spelt(row_id)}/{_spelt(record.get('row', '-'))}",
        instruction=instruction,
        value=value,
        ranked=None if record.get("ranked") is None else _answer(record, "ranked", asks_for_boxes),
        references=references,
        options=_right_values(record, "options"),
        metric=metric,
        decode=str(record.get("decode") or "free"),
        prompt=record.get("prompt"),
        image=str(image) if image else None,
        upright=record.get("orientation") != "stored",
        is_truncated=_is_true(record.get("truncated")),
        is_text_task=_is_of_a_text_task(record, task),
        is_from_evaluate=is_from_evaluate,
        names_metric=bool(record.get("metric")),
        names_box_format=bool(record.get("box_format")),
    )


def outline_tasks(path: Path) -> dict[str, TaskOutline]:
    """A first pass, much quicker than reading the predictions."""
    outlines: dict[str, TaskOutline] = {}
    for number, record in records(path):
        with located(f"{path}:{number}"):
            task, instruction = _task_and_instruction(record)
            outline = outlines.setdefault(task, TaskOutline())
            outline.instructions = max(outline.instructions, instruction + 1)
            if record.get("metric") or task in TASKS:
                continue
            if kind := answer_kind(_references(record)):
                outline.kinds.add(kind)
            else:
                outline.has_empty_list = True
    return outlines


def read_predictions(path: Path, outlines: Mapping[str, TaskOutline] | None = None) -> Iterator[Prediction]:
    if outlines is None:
        outlines = outline_tasks(path)
    has_cells = is_table(path)
    for number, record in records(path):
        if has_cells and "prediction" in record and record["prediction"] is None:
            record["prediction"] = ""  # An empty cell is an empty answer, but a missing column is a fault.
        place = f"{path}:{number}"
        with located(place):
            prediction = _parse(record, place, outlines)
        yield prediction
