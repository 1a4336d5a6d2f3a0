"""A record as users write it, checked and turned into a `Row`."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mi_fast.benchmark.registry import TASKS, TaskSpec
from mi_fast.data.instructions import Instructions, checked_templates, task_name_template
from mi_fast.runtime.errors import UserError, brief, located, misspelling, suggestion
from mi_fast.tokens.geometry import Box
from mi_fast.tokens.templates import OPTIONS, RESERVED_KEYS, Template
from mi_fast.tokens.values import Value, parse_value, scalar_text

MAX_OPTIONS = 10_000
OUTPUTS = ("text", "box", "boxes", "image")
METRICS = ("accuracy", "rouge_l", "box_accuracy", "box_f1")

_CHOICES = {"output": OUTPUTS, "metric": METRICS, "box_format": ("xyxy", "xywh"), "orientation": ("upright", "stored")}
_OPTIONAL_KEYS = ("task", "image", "instruction", "target", "references", "options", "box_format", "orientation")
_PICTURE_NAME = re.compile(r"\S\.(jpe?g|png|webp|gif|bmp|tiff?|avif)\s*$", re.IGNORECASE)
_FOUR_NUMBERS = re.compile(r"[\[(]?\s*(-?[\d.]+[,;\s]+){3}-?[\d.]+\s*[\])]?")
_FREE_METRICS = {"box": "box_accuracy", "boxes": "box_f1"}

ImageKey = tuple[str, bool]  # Path, and whether EXIF rotation applies.


@dataclass(slots=True)
class Row:
    place: str  # file:line
    id: Any
    task: str
    templates: tuple[Template, ...]
    image: str | None
    upright: bool  # Whether EXIF rotation applies.
    fields: dict[str, Value]
    options: tuple[Value, ...]
    written_options: Sequence[Any]
    target: Value | None
    references: tuple[Value, ...]  # The target is among them.
    output: str | None  # None if nothing tells.
    metric: str
    is_inferred: bool  # Whether the output and metric follow from the answer alone.
    instruction_origin: str
    unused_keys: tuple[str, ...]

    @property
    def image_key(self) -> ImageKey | None:
        return (self.image, self.upright) if self.image else None


def answer_kind(values: Sequence[Value]) -> str:
    kinds = {value.kind for value in values}
    return (
        "image" if "image" in kinds else "box" if kinds == {"box"} else "boxes" if kinds <= {"box", "boxes"} else "text"
    )


def default_metric(spec: TaskSpec | None, output: str | None, has_options: bool) -> str:
    if spec:
        return spec.metric
    return "accuracy" if has_options else _FREE_METRICS.get(output or "text", "rouge_l")


def task_of(raw: object, unnamed: str) -> str:
    name = "" if raw is None else scalar_text(raw)
    if name is None:
        raise UserError(f"task: expected a name, not {brief(raw)}")
    return name.strip() or unnamed


def _box_maker(box_format: str | None) -> Callable[[Box], Box]:
    def make(given: Box) -> Box:
        box = Box(given.x0, given.y0, given.x0 + given.x1, given.y0 + given.y1) if box_format == "xywh" else given
        if box.x1 <= box.x0 or box.y1 <= box.y0:
            looks_like_xywh = box_format is None and min(box[2:]) > 0
            hint = '; if it is [x, y, width, height], add "box_format": "xywh"' if looks_like_xywh else ""
            raise UserError(f"the box {list(given)} is empty or inverted: boxes are [x0, y0, x1, y1]{hint}")
        if max(given) <= 1 or (max(box) < 1.1 and min(box) > -0.1):
            raise UserError(f"the box {list(given)} looks like fractions of the picture; boxes are in pixels")
        return box

    return make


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
    for key in unused:
        if hint := suggestion(key, set(_OPTIONAL_KEYS).difference(keys), cutoff=0.82):
            raise UserError(f"unknown key {key!r}{hint}")
    wording = "".join(text for template in templates for text in template.texts)
    for key in (*unused, *([OPTIONS, "option"] if OPTIONS in keys and OPTIONS not in slots else [])):
        if written := re.search(rf"(?-i:<(?![A-Z0-9_]+>)){re.escape(key)}>|\{{{re.escape(key)}\}}", wording, re.I):
            raise UserError(f"the instruction has {written[0]}, which is no slot; slots look like <{key.upper()}>")
    return tuple(slot for slot in slots if slot != OPTIONS), unused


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
        self.instructions, self.image_root = instructions, image_root
        self._task_names, self._needs_target = task_names, needs_target
        self._templates_of_task = lru_cache(maxsize=None)(lambda task: self._parsed(task, instructions.texts(task)))

    def _parsed(self, task: str, texts: Sequence[str]) -> tuple[Template, ...]:
        templates = tuple(map(Template.parse, texts))
        return (task_name_template(task, templates),) if self._task_names else templates

    def _templates(self, record: Mapping[str, Any], task: str) -> tuple[Template, ...]:
        if "instruction" not in record:
            if "task" not in record and not self.instructions.origin(task):
                found = ", ".join(map(repr, list(record)[:8])) or "none"
                raise UserError(f"a row needs an `instruction` or a `task`; its keys are {found}")
            return self._templates_of_task(task)
        if self._task_names and "task" not in record:
            raise UserError("this model is prompted with task names, so a row needs a `task`")
        return self._parsed(task, checked_templates(record["instruction"]))

    def find_image(self, written: object, folder: str) -> str:
        if not isinstance(written, str | os.PathLike) or "\0" in str(written):
            raise UserError(f"image: expected the path of one file, not {brief(written)}")
        return os.path.join(self.image_root or folder, str(written).replace("\\", "/"))  # noqa: PTH118 (hot path)

    def parse(self, written: Mapping[str, Any], place: str, folder: str, unnamed_task: str) -> Row:
        """`folder` is where the row's file lies; `unnamed_task` is the task of a row that names none."""
        record = {key: value for key, value in written.items() if value is not None}
        for key in ("image", "task", "instruction", "options", "references", *_CHOICES):
            if record.get(key) in ("", []):
                del record[key]
        for key, choices in _CHOICES.items():
            if key in record and record[key] not in choices:
                hint = "; the answer goes in `target`" if key == "output" and "target" not in record else ""
                raise UserError(f"{key} is one of {', '.join(choices)}, not {brief(record[key])}{hint}")
        task = task_of(record.get("task"), unnamed_task)
        templates = self._templates(record, task)
        slots, unused = _check_keys(tuple(record), templates)
        make_box = _box_maker(record.get("box_format"))

        def value(key: str, raw: Any) -> Value:
            with located(key):
                parsed = parse_value(raw, make_box, lambda path: self.find_image(path, folder))
            box_expected = isinstance(raw, list) or "box" in key or "region" in key
            if box_expected and parsed.kind == "text" and _FOUR_NUMBERS.fullmatch(parsed.text):
                raise UserError(f"{key}: {brief(raw)} is text; write a box as a list of four numbers, without quotes")
            return parsed

        def values(key: str) -> tuple[Value, ...]:
            items = record.get(key, ())
            if not isinstance(items, list | tuple):
                raise UserError(f'{key}: expected a list, such as ["red", "blue"], not {brief(items)}')
            if len(items) > MAX_OPTIONS:
                raise UserError(f"{key}: {len(items):,} entries, and the limit is {MAX_OPTIONS:,}")
            return tuple(value(key, item) for item in items)

        fields = {slot: value(slot, record[slot]) for slot in slots}
        options, references = values(OPTIONS), values("references")
        target = value("target", record["target"]) if "target" in record else next(iter(references), None)
        if target is None and self._needs_target:
            raise UserError(f"the row has no `target`; its keys are {', '.join(map(repr, list(record)[:8]))}")
        if target is not None and target not in references:
            references = target, *references
        if options:
            _check_options(options, target)
        if "image" not in record:
            _check_needs_no_image(record, unused, (*fields.values(), *options, *references))
        output, metric = _output_and_metric(record, task, options, references)
        image = self.find_image(record["image"], folder) if "image" in record else None
        is_inferred = not ("output" in record or "metric" in record or task in TASKS)
        origin = None if "instruction" in record else self.instructions.origin(task)
        return Row(
            place, record.get("id"), task, templates, image, record.get("orientation") != "stored", fields,
            options, record.get(OPTIONS, ()), target, references, output, metric, is_inferred, origin or "rows", unused,
        )  # fmt: skip


def _check_options(options: Sequence[Value], target: Value | None) -> None:
    parts = set()
    for option in options:
        if option.parts in parts:
            raise UserError(f"options: {brief(option.to_json())} is there twice")
        parts.add(option.parts)
    if 0 < sum(option.kind == "image" for option in options) < len(options):
        raise UserError("options: images cannot be mixed with text or boxes")
    if target is not None and target.parts not in parts:
        hint = suggestion(target.text, [option.text for option in options[:100]]) if target.kind == "text" else ""
        shown = brief([option.to_json() for option in options[:10]])
        raise UserError(f"the target {brief(target.to_json())} is not among the options {shown}{hint}")


def _check_needs_no_image(record: Mapping[str, Any], unused: Sequence[str], values: Sequence[Value]) -> None:
    for key in unused:
        for item in record[key] if isinstance(record[key], list) else [record[key]]:
            if isinstance(item, str) and _PICTURE_NAME.search(item):
                raise UserError(f"the row has no `image`, but {key!r} names a picture; call that field `image`")
    if any(value.kind != "text" and value.boxes for value in values):
        raise UserError("the row has a box and no `image`")


def _output_and_metric(
    record: Mapping[str, Any], task: str, options: Sequence[Value], references: Sequence[Value]
) -> tuple[str | None, str]:
    seen = answer_kind(options or references) if options or references else None
    spec = TASKS.get(task) if "task" in record else None
    output = record.get("output") or (spec and spec.output) or seen
    if seen and output != seen and not (output == "boxes" and seen == "box"):
        asked = "the row" if "output" in record else f"the task {task}"
        raise UserError(f"{asked} has the output {output!r}, but its answer is of the kind {seen!r}")
    if output in ("box", "boxes") and "image" not in record:
        raise UserError("the row asks for a box and has no `image`")
    metric = record.get("metric") or default_metric(spec, output, bool(options))
    if output and metric != "accuracy" and metric.startswith("box") != output.startswith("box") and output != "image":
        raise UserError(f"the metric {metric} cannot score an output of {output}")
    return output, metric
