"""A record as users write it, checked and turned into a `Row`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from mi_fast.data.box_input import check_is_no_bare_list
from mi_fast.data.conversations import conversation_records, is_conversation
from mi_fast.data.image_sources import find_image
from mi_fast.data.instructions import Instructions, checked_templates, task_name_template
from mi_fast.data.ofa_tables import OFA_WORDING
from mi_fast.data.picture_fields import check_no_picture_is_dropped
from mi_fast.data.record_keys import SCORING, check_keys, present_keys
from mi_fast.data.record_values import RecordValues, check_options
from mi_fast.data.row_settings import columns_flag
from mi_fast.metrics.registry import METRICS, default_metric
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, brief, brief_list
from mi_fast.schema.outputs import BOX_OUTPUTS, OUTPUTS, Output
from mi_fast.schema.rows import Record, Row
from mi_fast.schema.scoring_keys import NO_SCORING_KEYS, ScoringKeys
from mi_fast.schema.tasks import TaskSpec
from mi_fast.schema.templates import OPTIONS, Template
from mi_fast.schema.values import Value, scalar_text

MAX_INSTRUCTIONS = 1000  # Of a row that is scored.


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
    """Settles whether each answer of [] is no text or no object. For rows in memory: a `Dataset` does it itself."""
    undecided = [row for row in rows if row.is_undecided]
    text_tasks = set()
    for task in {row.task for row in undecided}:
        if has_text_answers(row for row in rows if row.task == task):
            text_tasks.add(task)
    for row in undecided:
        if row.task in text_tasks:
            decide_for_text(row)


def task_of(raw: object, unnamed: str) -> str:
    """The name in a record's `task`, or `unnamed` if there is none."""
    name = "" if raw is None else scalar_text(raw)
    if name is None:
        raise UserError(f"task: expected a name, not {brief(raw)}")
    return name.strip() or unnamed


def say_unused(keys: Collection[str]) -> None:
    """Takes the `unused_keys` of all the rows."""
    if keys:
        names = brief_list(sorted(keys))
        say(f"No slot takes these fields, so the model does not see them: {names}")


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


def _stated_output(record: Mapping[str, Any], spec: TaskSpec | None) -> Output | None:
    return record.get("output") or (spec.output if spec else None)


def _output(record: Mapping[str, Any], spec: TaskSpec | None, answers: Sequence[Value]) -> Output | None:
    """What the record or its task states, else what its answers show. Refuses a conflict between the two."""
    stated = _stated_output(record, spec)
    seen = answer_kind(answers)
    if answers and seen is None:
        seen = _output_for_empty_list(record, stated)
    output = stated or seen
    is_list_of_one_box = output == "boxes" and seen == "box"
    if seen and output != seen and not is_list_of_one_box:
        asked = "the row" if "output" in record or spec is None else f"the task {spec.name}"
        raise UserError(f"{asked} has the output {output!r}, but its answer is of the kind {seen!r}")
    if output in BOX_OUTPUTS and "image" not in record:
        raise UserError("the row asks for a box and has no `image`")
    return output


def _metric(record: Mapping[str, Any], spec: TaskSpec | None, output: Output | None) -> str:
    if "metric" in record:
        metric = record["metric"]
    elif spec:
        metric = spec.metric
    else:
        metric = default_metric(output, has_options=OPTIONS in record)
    if output not in (None, "image", *METRICS[metric].outputs):
        raise UserError(f"the metric {metric} cannot score an output of {output}")
    return metric


def _check_has_no_box(values: Iterable[Value]) -> None:
    if any(value.kind != "text" and value.boxes for value in values):
        raise UserError("the row has a box and no `image`")


def _scoring(record: Mapping[str, Any], slots: Sequence[str]) -> ScoringKeys:
    """Anything but an object is a user's own field."""
    written = record.get(SCORING)
    return ScoringKeys.parse(written) if isinstance(written, dict) and SCORING not in slots else NO_SCORING_KEYS


class _Wording(NamedTuple):
    templates: tuple[Template, ...]
    origin: str


class RowParser:
    """`instruction` words the rows that have no wording.

    With `task_names`, a task's name takes the place of its instructions. Only prediction needs no target.
    """

    def __init__(
        self,
        instructions: Instructions,
        image_root: str | None = None,
        *,
        instruction: str | None = None,
        task_names: bool = False,
        needs_target: bool = True,
    ) -> None:
        self.instructions = instructions
        self.built_ins = instructions.built_ins
        self.image_root = image_root
        self._instruction = instruction
        self._task_names = task_names
        self.needs_target = needs_target
        self._wording_of_task = cache(self._look_up_wording)

    def _look_up_wording(self, task: str, is_named: bool) -> _Wording | None:
        """A model's wording for a file's name, such as `test`, gives way to the user's own."""
        origin = self.instructions.origin(task)
        if self._instruction and (origin is None or (origin == "model" and not is_named)):
            return _Wording(self._parsed(task, [self._instruction]), origin="instruction")
        if origin is None and task in OFA_WORDING:
            return _Wording(self._parsed(task, [OFA_WORDING[task]]), origin="built in")
        if origin is None and not is_named:
            return None
        return _Wording(self._parsed(task, self.instructions.texts(task)), origin=origin or "rows")

    def _parsed(self, task: str, texts: Sequence[str]) -> tuple[Template, ...]:
        templates = tuple(map(Template.parse, texts))
        if self._task_names:
            return (task_name_template(self.built_ins.title(task), templates),)
        return templates

    def _wording(self, record: Mapping[str, Any], task: str) -> _Wording:
        if "instruction" in record:
            if self._task_names and "task" not in record:
                raise UserError("this model is prompted with task names, so a row needs a `task`")
            return _Wording(self._parsed(task, checked_templates(record["instruction"])), origin="rows")
        if wording := self._wording_of_task(task, "task" in record):
            return wording
        raise UserError(
            f"a row needs an `instruction` or a `task`; its keys are {brief_list(record) or 'none'}. "
            "--instruction TEXT (in training, instruction=TEXT) words every such row"
        )

    def instances(self, record: Record) -> list[Record]:
        """The records to parse for one that is written: several for a conversation. May raise `Dropped`."""
        if is_conversation(record):
            return conversation_records(record, needs_target=self.needs_target)
        return [self.built_ins.convert(record) if self.built_ins.is_upstream_row(record) else record]

    def parse(self, written: Mapping[str, Any], place: str, folder: str, unnamed_task: str) -> Row:
        """`folder` is where the row's file lies; `unnamed_task` is the task of a row that names none."""
        return self._parse(present_keys(written), place, self.image_root or folder, unnamed_task)

    def _answers(self, record: Mapping[str, Any], values: RecordValues) -> tuple[Value | None, tuple[Value, ...]]:
        """The target, and all the right answers. Without `target`, the first reference is the target."""
        references = values.many("references")
        if "target" in record:
            target = values.one("target")
            if target not in references:
                references = (target, *references)
            return target, references
        if references:
            return references[0], references
        if self.needs_target:
            raise UserError(
                f"the row has no `target`; its keys are {brief_list(record)}. "
                f"If one of them is the answer, say so with {columns_flag('target')}"
            )
        return None, ()

    def _parse(self, record: Mapping[str, Any], place: str, folder: str, unnamed_task: str) -> Row:
        upright = record.get("orientation") != "stored"
        image = find_image(record["image"], folder, upright=upright) if "image" in record else None
        task = task_of(record.get("task"), unnamed_task)
        spec = self.built_ins.tasks.get(task) if "task" in record else None
        record = self.instructions.with_defaults(task, record)
        templates, origin = self._wording(record, task)
        slots, unused = check_keys(tuple(record), templates)
        if image is None:
            check_no_picture_is_dropped(record, unused, slots)

        values = RecordValues(record, _stated_output(record, spec), folder)
        fields = {slot: values.one(slot) for slot in slots}
        options = values.many(OPTIONS)
        target, references = self._answers(record, values)
        if options:
            check_options(options, target)
        if image is None:
            _check_has_no_box([*fields.values(), *options, *references])

        answers = options or references
        output = _output(record, spec, answers)
        is_undecided = output is None and bool(answers)
        if is_undecided:
            output = "boxes"  # Until `decide_for_text` says otherwise.
        metric = _metric(record, spec, output)
        if "target" not in record and metric == default_metric("boxes", has_options=False):
            check_is_no_bare_list(references)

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
            instruction_origin=origin,
            unused_keys=unused,
            scoring=_scoring(record, slots),
            is_undecided=is_undecided and not options,
        )
