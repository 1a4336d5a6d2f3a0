"""A record as users write it, checked and turned into a `Row`."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from mi_fast.data.box_input import BOX_FORMATS, boxes_in_text, check_is_no_bare_list, pixel_box
from mi_fast.data.image_sources import find_image
from mi_fast.data.image_sources.file import find_path
from mi_fast.data.instructions import Instructions, checked_templates, task_name_template
from mi_fast.data.picture_fields import check_no_picture_is_dropped
from mi_fast.metrics.registry import METRICS, default_metric
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, brief, brief_list, located, misspelling, suggestion
from mi_fast.schema.outputs import BOX_OUTPUTS, OUTPUTS, Output
from mi_fast.schema.rows import Row
from mi_fast.schema.tasks import TaskSpec
from mi_fast.schema.templates import OPTIONS, RESERVED_KEYS, Template
from mi_fast.schema.values import Value, parse_value, scalar_text

MAX_OPTIONS = 10_000
MAX_INSTRUCTIONS = 1000  # Of a row that is scored.

_CHOICES = {
    "output": OUTPUTS,
    "metric": tuple(METRICS),
    "box_format": BOX_FORMATS,
    "orientation": ("upright", "stored"),
}
_OPTIONAL_KEYS = ("task", "image", "instruction", "target", "references", "options", "box_format", "orientation")
_ABSENT_IF_EMPTY = ("image", "task", "instruction", "options", "references", *_CHOICES)
_ANSWER_KEYS = ("target", "references", OPTIONS)
_STARTS_OF_BOXES = tuple("[(-0123456789")
_NUMBER_WITH_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")


def decide_for_text(row: Row) -> None:
    """For a row whose answer is [], in a task whose other answers are text."""
    row.output = "text"
    if row.is_inferred:
        row.metric = default_metric("text", has_options=False)


def answer_kind(values: Sequence[Value]) -> Output | None:
    """The output that gives these values. None if they are all empty lists, or there are none."""
    kinds = {value.kind for value in values if value.parts}
    if not kinds:
        return None
    if "image" in kinds:
        return "image"
    if not kinds <= {"box", "boxes"}:
        return "text"
    return "box" if all(value.kind == "box" for value in values) else "boxes"


def has_text_answers(rows: Iterable[Row]) -> bool:
    """Takes the rows of one task, and goes by the first whose answer tells."""
    outputs = (row.output for row in rows if row.output and not row.is_undecided)
    return next(outputs, None) == "text"


def decide_empty_lists(rows: Sequence[Row]) -> None:
    """For rows in memory. A `Dataset` does the same for its own."""
    undecided = [row for row in rows if row.is_undecided]
    tasks = {row.task for row in undecided}
    in_text = {task for task in tasks if has_text_answers(row for row in rows if row.task == task)}
    for row in undecided:
        if row.task in in_text:
            decide_for_text(row)


def task_of(raw: object, unnamed: str) -> str:
    name = "" if raw is None else scalar_text(raw)
    if name is None:
        raise UserError(f"task: expected a name, not {brief(raw)}")
    return name.strip() or unnamed


def say_unused(keys: Collection[str]) -> None:
    """Takes the `unused_keys` of all the rows."""
    if keys:
        names = brief_list(sorted(keys))
        say(f"No slot takes these fields, so the model does not see them: {names}")


def _check_no_slot_is_miswritten(names: Sequence[str], templates: tuple[Template, ...]) -> None:
    wording = "".join(text for template in templates for text in template.texts)
    for name in names:
        in_angles = rf"(?-i:<(?![A-Z0-9_]+>)){re.escape(name)}>"  # Upper case is left only by <<NAME>>.
        in_braces = rf"\{{{re.escape(name)}\}}"
        if written := re.search(f"{in_angles}|{in_braces}", wording, re.IGNORECASE):
            raise UserError(f"the instruction has {written[0]}, which is no slot; slots look like <{name.upper()}>")


@lru_cache(maxsize=1024)
def _check_keys(keys: tuple[str, ...], templates: tuple[Template, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The slots to fill, and the keys that nothing uses."""
    slots = tuple(dict.fromkeys(slot for template in templates for slot in template.slots))
    unused = tuple(key for key in keys if key not in slots and key not in RESERVED_KEYS and key != OPTIONS)
    for slot in slots:
        if slot not in keys:
            name = "OPTION" if slot == OPTIONS else slot.upper()
            close = misspelling(slot, unused)
            raise UserError(f"the instruction has the slot <{name}>, and the row has no {slot!r}{close}")
    absent_keys = set(_OPTIONAL_KEYS).difference(keys)
    for key in unused:
        if hint := suggestion(key, absent_keys, cutoff=0.82):
            raise UserError(f"unknown key {brief(key)}{hint}")
    has_unshown_options = OPTIONS in keys and OPTIONS not in slots
    _check_no_slot_is_miswritten([*unused, OPTIONS, "option"] if has_unshown_options else unused, templates)
    return tuple(slot for slot in slots if slot != OPTIONS), unused


def _present_keys(written: Mapping[str, Any]) -> dict[str, Any]:
    """Without the keys that hold nothing. Checks those that take one of a few words."""
    record = {key: value for key, value in written.items() if value is not None}
    for key in _ABSENT_IF_EMPTY:
        if record.get(key) in ("", []):
            del record[key]
    for key, choices in _CHOICES.items():
        if key in record and record[key] not in choices:
            hint = "; the answer goes in `target`" if key == "output" and "target" not in record else ""
            raise UserError(f"{key} is one of {', '.join(choices)}, not {brief(record[key])}{hint}")
    return record


def _check_is_no_other_format(record: Mapping[str, Any]) -> None:
    """For a record that has no usable wording: names the format that it seems to be in."""
    if isinstance(record.get("annotations"), list) or (isinstance(record.get("images"), list) and "info" in record):
        raise UserError("this is a COCO file, which is not read; write a row for each annotation")
    for key in ("conversations", "messages"):
        if isinstance(record.get(key), list):
            raise UserError(f"{key}: a conversation is not read; write a row with `instruction` and `target` a turn")
    if record and all(isinstance(value, dict) and "0" in value for value in record.values()):
        raise UserError('the file holds columns, not rows; in pandas, write to_json(orient="records", lines=True)')


@lru_cache(maxsize=64)
def _plain_texts(items: tuple[str, ...]) -> tuple[Value, ...] | None:
    """Many rows share one long list of options, and get the same tuple. None if an item needs a closer look."""
    if any(item.lstrip().startswith(_STARTS_OF_BOXES) and boxes_in_text(item) for item in items):
        return None
    return tuple(map(parse_value, items))


class _Values:
    """Parses the fields and answers of one record."""

    def __init__(self, record: Mapping[str, Any], spec: TaskSpec | None, folder: str) -> None:
        self._record = record
        self._folder = folder
        self._box_format = record.get("box_format")
        self._stated_output = record.get("output") or (spec and spec.output)

    def one(self, key: str, raw: Any) -> Value:
        with located(key):
            value = parse_value(
                raw,
                make_box=lambda given: pixel_box(given, self._box_format),
                find_image=lambda path: find_path(path, self._folder),
            )
            if value.kind == "text" and not isinstance(raw, dict) and self._is_box_as_text(key, raw, value.text):
                way_out = '"output": "text"' if key in _ANSWER_KEYS else '{"parts": [...]}'
                raise UserError(
                    f"{brief(raw)} is text; write a box as a list of four numbers, without quotes "
                    f"(if text is meant, use {way_out})"
                )
        return value

    def many(self, key: str) -> tuple[Value, ...]:
        items = self._record.get(key, ())
        if not isinstance(items, list | tuple):
            raise UserError(f'{key}: expected a list, such as ["red", "blue"], not {brief(items)}')
        if len(items) > MAX_OPTIONS:
            raise UserError(f"{key}: {len(items):,} entries, and the limit is {MAX_OPTIONS:,}")
        if set(map(type, items)) == {str} and (texts := _plain_texts(tuple(items))):
            return texts
        return tuple(self.one(key, item) for item in items)

    def _is_box_as_text(self, key: str, raw: Any, text: str) -> bool:
        """Such text would be learnt as digits, and scored as words."""
        if not text.startswith(_STARTS_OF_BOXES) or text.isdecimal():  # Nearly all text ends here.
            return False
        is_answer = key in _ANSWER_KEYS
        if is_answer and self._stated_output == "text":
            return False
        expects_box = isinstance(raw, list) or "box" in key or "region" in key or (is_answer and self._box_format)
        if not expects_box:
            is_bracketed = text[0] in "[("
            is_listed = is_answer and "," in text and not _NUMBER_WITH_THOUSANDS.fullmatch(text)
            if "image" not in self._record or not (is_bracketed or is_listed):
                return False
        return bool(boxes_in_text(text))


def _check_options(options: Sequence[Value], target: Value | None) -> None:
    parts = {option.parts for option in options}
    if len(parts) < len(options):
        counts = Counter(option.parts for option in options)
        repeated = next(option for option in options if counts[option.parts] > 1)
        raise UserError(f"options: {brief(repeated.to_json())} is there twice")
    kinds = {option.kind for option in options}
    if "image" in kinds and len(kinds) > 1:
        raise UserError("options: images cannot be mixed with text or boxes")
    if target is not None and target.parts not in parts:
        hint = suggestion(target.text, [option.text for option in options[:100]]) if target.kind == "text" else ""
        shown = brief([option.to_json() for option in options[:10]])
        raise UserError(f"the target {brief(target.to_json())} is not among the options {shown}{hint}")


def _output_for_empty_list(record: Mapping[str, Any], stated: Output | None) -> Output | None:
    """None if the row does not tell whether its [] stands for no text or for no object."""
    if stated:
        return "text" if stated == "text" else "boxes"
    if "image" not in record:
        return "text"
    outputs = METRICS[record["metric"]].outputs if "metric" in record else OUTPUTS
    if "boxes" not in outputs:
        return "text"
    return None if "text" in outputs else "boxes"


def _output(record: Mapping[str, Any], spec: TaskSpec | None, answers: Sequence[Value]) -> Output | None:
    stated = record.get("output") or (spec.output if spec else None)
    seen = answer_kind(answers)
    if answers and seen is None:
        seen = _output_for_empty_list(record, stated)
    output = stated or seen
    if seen and output != seen and (output, seen) != ("boxes", "box"):
        asked = "the row" if "output" in record or spec is None else f"the task {spec.name}"
        raise UserError(f"{asked} has the output {output!r}, but its answer is of the kind {seen!r}")
    if output in BOX_OUTPUTS and "image" not in record:
        raise UserError("the row asks for a box and has no `image`")
    return output


def _metric(record: Mapping[str, Any], spec: TaskSpec | None, output: Output | None) -> str:
    metric = record.get("metric") or (spec.metric if spec else default_metric(output, OPTIONS in record))
    if output not in (None, "image", *METRICS[metric].outputs):
        raise UserError(f"the metric {metric} cannot score an output of {output}")
    return metric


class RowParser:
    """`needs_target` is false for prediction only."""

    def __init__(
        self,
        instructions: Instructions,
        image_root: str | None = None,
        *,
        task_names: bool = False,
        needs_target: bool = True,
    ) -> None:
        self.instructions = instructions
        self.built_ins = instructions.built_ins
        self.image_root = image_root
        self._task_names = task_names
        self._needs_target = needs_target
        self._templates_of_task = lru_cache(maxsize=None)(lambda task: self._parsed(task, instructions.texts(task)))

    def _parsed(self, task: str, texts: Sequence[str]) -> tuple[Template, ...]:
        templates = tuple(map(Template.parse, texts))
        return (task_name_template(self.built_ins.title(task), templates),) if self._task_names else templates

    def _templates(self, record: Mapping[str, Any], task: str) -> tuple[Template, ...]:
        if "instruction" not in record:
            if "task" not in record and not self.instructions.origin(task):
                keys = brief_list(record) or "none"
                raise UserError(f"a row needs an `instruction` or a `task`; its keys are {keys}")
            return self._templates_of_task(task)
        if self._task_names and "task" not in record:
            raise UserError("this model is prompted with task names, so a row needs a `task`")
        return self._parsed(task, checked_templates(record["instruction"]))

    def parse(self, written: Mapping[str, Any], place: str, folder: str, unnamed_task: str) -> Row:
        """`folder` is where the row's file lies; `unnamed_task` is the task of a row that names none."""
        try:
            return self._parse(_present_keys(written), place, self.image_root or folder, unnamed_task)
        except UserError:
            if "target" not in written or isinstance(written["target"], dict):
                _check_is_no_other_format(written)
            raise

    def _parse(self, record: Mapping[str, Any], place: str, folder: str, unnamed_task: str) -> Row:
        upright = record.get("orientation") != "stored"
        image = find_image(record["image"], folder, upright=upright) if "image" in record else None
        task = task_of(record.get("task"), unnamed_task)
        spec = self.built_ins.tasks.get(task) if "task" in record else None
        templates = self._templates(record, task)
        slots, unused = _check_keys(tuple(record), templates)
        if image is None:
            check_no_picture_is_dropped(record, unused, slots)

        values = _Values(record, spec, folder)
        fields = {slot: values.one(slot, record[slot]) for slot in slots}
        options = values.many(OPTIONS)
        references = values.many("references")
        target = values.one("target", record["target"]) if "target" in record else next(iter(references), None)
        if target is None and self._needs_target:
            raise UserError(f"the row has no `target`; its keys are {brief_list(record)}")
        if target is not None and target not in references:
            references = target, *references
        if options:
            _check_options(options, target)
        if image is None:
            all_values = (*fields.values(), *options, *references)
            if any(value.kind != "text" and value.boxes for value in all_values):
                raise UserError("the row has a box and no `image`")

        answers = options or references
        output = _output(record, spec, answers)
        is_undecided = output is None and bool(answers)
        if is_undecided:
            output = "boxes"
        metric = _metric(record, spec, output)
        if "target" not in record and metric == default_metric("boxes", has_options=False):
            check_is_no_bare_list(references)
        origin = None if "instruction" in record else self.instructions.origin(task)
        return Row(
            place=place,
            id=record.get("id"),
            task=task,
            is_text_task="definition" in record and image is None and self.built_ins.is_text_task(task),
            templates=templates,
            image=image,
            fields=fields,
            options=options,
            written_options=record.get(OPTIONS, ()),
            target=target,
            references=references,
            output=output,
            metric=metric,
            is_inferred=not ("output" in record or "metric" in record or task in self.built_ins.tasks),
            instruction_origin=origin or "rows",
            unused_keys=unused,
            is_undecided=is_undecided and not options,
        )
