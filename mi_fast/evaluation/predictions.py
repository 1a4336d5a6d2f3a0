"""The lines of a predictions file, from any model."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from mi_fast.benchmark.registry import TASKS, is_text_task
from mi_fast.data.box_input import BOX_FORMATS, boxes_in_text, check_corners, check_is_no_bare_list, to_corners
from mi_fast.data.formats import is_table, records
from mi_fast.data.rows import MAX_INSTRUCTIONS, answer_kind, task_of
from mi_fast.evaluation.answer_rule.rule import find_answer
from mi_fast.metrics.registry import METRICS, default_metric
from mi_fast.metrics.vqa_accuracy import VQA_ACCURACY
from mi_fast.runtime.errors import UserError, brief, located, misspelling
from mi_fast.schema.geometry import Box
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.predictions import Prediction
from mi_fast.schema.rows import Record
from mi_fast.schema.scores import AnswerRule
from mi_fast.schema.scoring_keys import ScoringKeys
from mi_fast.schema.values import Value, is_box, parse_value, scalar_text

_MAX_INDEX_DIGITS = 9  # Python refuses to convert a very long number.
_NUMBER = re.compile(r"[0-9]{1,12}(\.[0-9]+)?")
_PUBLISHED_TEXT_TASK = re.compile(r"task\d{3}")  # Natural Instructions pads its numbers: task001_, task1146_.


class Lines:
    """A file's records, which can be read more than once. `answer_rule` overrides that of every line."""

    are_completed = False  # Whether a user's lines have been given their rows' facts here.

    def __init__(self, path: Path, answer_rule: AnswerRule | None = None) -> None:
        self.path = path
        self.answer_rule = answer_rule

    def records(self) -> Iterator[tuple[str, Record]]:
        """Each with its place, as file:line."""
        has_cells = is_table(self.path)
        for number, record in records(self.path):
            if has_cells and "prediction" in record and record["prediction"] is None:
                record["prediction"] = ""  # An empty cell is an empty answer, but a missing column is a fault.
            yield f"{self.path}:{number}", record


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


def required(record: Record, key: str) -> Any:
    if record.get(key) is None:
        raise UserError(f"the line has no {key!r}{misspelling(key, record.keys() - {key})}")
    return record[key]


def task_and_instruction(record: Record) -> tuple[str, int]:
    task = task_of(required(record, "task"), unnamed="")
    index = (scalar_text(required(record, "instruction")) or "").strip()
    if not index.isdecimal() or len(index) > _MAX_INDEX_DIGITS or int(index) >= MAX_INSTRUCTIONS:
        raise UserError(f"instruction is the template's index, such as 0, not {brief(record['instruction'])}")
    return task, int(index)


def box_format_of(record: Record) -> str | None:
    box_format = record.get("box_format") or None
    if box_format is not None and box_format not in BOX_FORMATS:
        raise UserError(f"box_format is one of {', '.join(BOX_FORMATS)}, not {brief(box_format)}")
    return box_format


def _right_values(record: Record, key: str) -> tuple[Value, ...]:
    """References or options. Unlike a model's answer, each must be a sound box if it is one at all."""
    box_format = box_format_of(record)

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
    if "references" not in record and not misspelling("references", record):
        raise UserError("the line has no 'references'; to take them from the rows, add --data")
    required(record, "references")
    references = _right_values(record, "references")
    if not references:
        raise UserError('references is empty; for "no object", write [[]]')
    return references


def _answer(record: Record, key: str, asks_for_boxes: bool) -> Value:
    raw = record[key]
    if asks_for_boxes and isinstance(raw, str) and (boxes := boxes_in_text(raw)) is not None:
        raw = boxes[0] if len(boxes) == 1 else boxes  # Most models can only write a box as text.
    box_format = box_format_of(record)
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


def spelt(raw: object) -> str:
    return scalar_text(raw) or repr(raw)


def is_of_an_evaluation(record: Record) -> bool:
    return "row" in record and "prompt" in record and "references" in record


def answer_rule_of(record: Record) -> AnswerRule:
    """`evaluate` names the rule for a chat model, and none for OFA. Other lines may be any model's."""
    named = record.get("answer_rule")
    if not named:
        return "strict" if is_of_an_evaluation(record) else "find"
    if named not in get_args(AnswerRule):
        raise UserError(f"answer_rule is one of {', '.join(get_args(AnswerRule))}, not {brief(named)}")
    return named


def _positive_number(record: Record, key: str) -> float | None:
    if record.get(key) is None:
        return None
    text = scalar_text(record[key]) or ""
    if not _NUMBER.fullmatch(text) or float(text) < 1:
        raise UserError(f"{key} is a number from 1 up, not {brief(record[key])}")
    return float(text)


def _count(record: Record, key: str) -> int | None:
    number = _positive_number(record, key)
    return None if number is None else int(number)


def _with_votes_apart(references: tuple[Value, ...], scoring: ScoringKeys) -> tuple[tuple[Value, ...], ScoringKeys]:
    """The paper scores VQA against the commonest answer alone. The first release listed it first, among the others."""
    counts = Counter(references)
    if len(counts) < len(references) and not scoring.votes:
        scoring = scoring._replace(votes=references)
    return (max(counts, key=counts.__getitem__),), scoring


def _is_built_in_vqa(task: str, metric: str) -> bool:
    return task in TASKS and metric == TASKS[task].metric and VQA_ACCURACY.name in TASKS[task].other_metrics


def _parse(record: Record, place: str, outlines: Mapping[str, TaskOutline], lines: Lines) -> Prediction:
    task, instruction = task_and_instruction(record)
    required(record, "prediction")
    references = _references(record)
    metric = _metric(record, task, references, outlines[task])
    asks_for_boxes = answer_kind(references) in BOX_OUTPUTS or "text" not in METRICS[metric].outputs
    is_checked = is_of_an_evaluation(record)
    if is_checked and record.get("answer_rule"):
        asks_for_boxes = False  # Its boxes have been read, in the model's own convention.
    written = _answer(record, "prediction", asks_for_boxes)
    options = _right_values(record, "options")
    scoring = ScoringKeys.parse(record.get("scoring"))

    if not is_checked:
        _check_references_fit(record, references, metric, written)
    if _is_built_in_vqa(task, metric):
        references, scoring = _with_votes_apart(references, scoring)
    answer_rule = lines.answer_rule or answer_rule_of(record)

    row_id = required(record, "id")
    image = record.get("image")
    return Prediction(
        place=place,
        task=task,
        id=row_id,
        row=f"{spelt(row_id)}/{spelt(record.get('row', '-'))}",
        instruction=instruction,
        value=find_answer(written, references, options) if answer_rule == "find" else written,
        written=written,
        raw=scalar_text(record.get("raw")),
        answer_rule=answer_rule,
        ranked=None if record.get("ranked") is None else _answer(record, "ranked", asks_for_boxes),
        target_rank=_positive_number(record, "target_rank"),
        references=references,
        options=options,
        scoring=scoring,
        rows_in_data=_count(record, "rows_in_data"),
        rows_expected=_count(record, "rows_expected"),
        metric=metric,
        decode=str(record.get("decode") or "free"),
        prompt=record.get("prompt"),
        image=str(image) if image else None,
        upright=record.get("orientation") != "stored",
        is_truncated=_is_true(record.get("truncated")),
        is_text_task=_is_of_a_text_task(record, task),
        is_from_evaluate=is_checked and not lines.are_completed,
        names_metric=bool(record.get("metric")),
        names_box_format=bool(record.get("box_format")),
    )


def outline_tasks(lines: Lines) -> dict[str, TaskOutline]:
    """A first pass, much quicker than reading the predictions."""
    outlines: dict[str, TaskOutline] = {}
    for place, record in lines.records():
        with located(place):
            task, instruction = task_and_instruction(record)
            outline = outlines.setdefault(task, TaskOutline())
            outline.instructions = max(outline.instructions, instruction + 1)
            if record.get("metric") or task in TASKS:
                continue
            if kind := answer_kind(_references(record)):
                outline.kinds.add(kind)
            else:
                outline.has_empty_list = True
    return outlines


def parse_lines(lines: Lines, outlines: Mapping[str, TaskOutline]) -> Iterator[Prediction]:
    for place, record in lines.records():
        with located(place):
            prediction = _parse(record, place, outlines, lines)
        yield prediction


def read_predictions(path: Path) -> Iterator[Prediction]:
    lines = Lines(path)
    return parse_lines(lines, outline_tasks(lines))
