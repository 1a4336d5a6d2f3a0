"""The lines of a predictions file, from any model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mi_fast.benchmark.registry import TASKS
from mi_fast.data.formats import Record, records
from mi_fast.data.rows import METRICS, answer_kind, default_metric, task_of
from mi_fast.runtime.errors import UserError, brief, located, misspelling
from mi_fast.tokens.values import Value, is_box, parse_value, scalar_text

MAX_INSTRUCTIONS = 1000


class Prediction(NamedTuple):
    place: str
    task: str
    row: str  # Tells the task's rows apart.
    instruction: int
    value: Value
    ranked: Value | None
    references: tuple[Value, ...]
    options: tuple[Value, ...]
    metric: str
    decode: str
    record: Record


def _required(record: Record, key: str) -> Any:
    if record.get(key) is None:
        raise UserError(f"the line has no {key!r}{misspelling(key, record.keys() - {key})}")
    return record[key]


def _values(record: Record, key: str) -> tuple[Value, ...]:
    raw = record.get(key)
    items = [] if raw is None else raw if isinstance(raw, list) else [raw]
    with located(key):
        return tuple(map(parse_value, items))


def _task_and_instruction(record: Record) -> tuple[str, int]:
    task = task_of(_required(record, "task"), "")
    index = scalar_text(_required(record, "instruction")) or ""
    if not index.strip().isdecimal() or int(index[:9]) >= MAX_INSTRUCTIONS:
        raise UserError(f"instruction is the template's index, such as 0, not {brief(record['instruction'])}")
    return task, int(index)


def _parse(record: Record, place: str, has_empty_cells: bool) -> Prediction:
    task, instruction = _task_and_instruction(record)
    written = _required(record, "references")
    references, options = _values(record, "references"), _values(record, "options")
    if not references:
        raise UserError('references is empty; for "no object", write [[]]')
    metric = record.get("metric") or default_metric(TASKS.get(task), answer_kind(references), bool(options))
    if metric not in METRICS:
        raise UserError(f"metric is one of {', '.join(METRICS)}, not {brief(metric)}")
    answer = record.get("prediction", "") if has_empty_cells else _required(record, "prediction")
    with located("prediction"):
        value, ranked = parse_value(answer), None if record.get("ranked") is None else parse_value(record["ranked"])
    if (value.boxes and is_box(written)) or (metric.startswith("box") and answer_kind(references) == "text"):
        raise UserError(
            f"references is a list of right answers, so one box is [[x0, y0, x1, y1]], not {brief(written)}"
        )
    row = "/".join(scalar_text(part) or repr(part) for part in (_required(record, "id"), record.get("row", "-")))
    decode = str(record.get("decode") or "free")
    return Prediction(place, task, row, instruction, value, ranked, references, options, metric, decode, record)


def read_predictions(path: Path) -> Iterator[Prediction]:
    has_empty_cells = path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    for number, record in records(path):
        with located(f"{path}:{number}"):
            prediction = _parse(record, f"{path}:{number}", has_empty_cells)
        yield prediction


def instruction_counts(path: Path) -> dict[str, int]:
    """By task. Much quicker than reading the predictions."""
    counts: dict[str, int] = {}
    for number, record in records(path):
        with located(f"{path}:{number}"):
            task, instruction = _task_and_instruction(record)
        counts[task] = max(counts.get(task, 0), instruction + 1)
    return counts
