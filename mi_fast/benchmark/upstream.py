"""Rows in MultiInstruct's own two formats, per task and assembled, become rows in ours."""

import hashlib
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, field

from mi_fast.benchmark import rows
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.rows import tidy
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.geometry import Box, intersection
from mi_fast.schema.rows import Dropped, Record
from mi_fast.schema.templates import Template

__all__ = ["Dropped", "convert", "is_upstream_row"]

# A box is four numbers in a per-task file, and one string of them in an assembled file.
_StoredBox = str | list[int | float]

_RENAMED_BY_ID = {"GQA_": "compositional_VQA", "ok_vqa_": "outside_knowledge_VQA"}
_ORDER_TASKS = ("wikihow_text_image_step_order", "wikihow_image_text_step_order")
_OPTIONS_MARKER, _SEPARATOR = "[Options]:", "||||"
_NUMBER = r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
_BOX_TEXT = re.compile(rf"{_NUMBER}(?: {_NUMBER}){{3}}")

# Whether an option is wrong, from its overlap with the given region and the target's.
_IS_WRONG: dict[str, Callable[[float, float], bool]] = {
    "select_overlap_most_region": lambda own, target: own < target,
    "select_overlap_least_region": lambda own, target: own > target,
    "select_overlaped_region": lambda own, target: own == 0 < target,
    "select_nonoverlaped_region": lambda own, target: own > 0 == target,
}


class _Turn(Struct):
    q: str
    a: str


class _Meta(Struct):
    object_regions: dict[str, list[_StoredBox | int | float]] = {}
    relation: str | None = None
    method: str | None = None
    answers: list[str] = []
    dialog_hist: list[_Turn] = []
    options: list[str] | None = None


class _Stored(Struct):
    task_name: str
    image_path: str
    unique_id: str | int = ""
    question: str | None = None
    text: str | None = None
    context: str | list[str] | None = None
    region: list[_StoredBox] = []
    options: list[_StoredBox] | None = None
    target_txt: str | int | None = None
    meta_data: _Meta = field(default_factory=_Meta)
    prompt: str | None = None
    target: str | None = None

    @property
    def answer(self) -> str:
        return str(_required(self.target if self.target_txt is None else self.target_txt, "target_txt"))

    def regions(self, least: int = 1) -> list[Box]:
        if len(self.region) < least:
            raise UserError(f"{self.task_name} needs {least} boxes in `region`, and the row has {len(self.region)}")
        return [_box(each) for each in self.region]

    def named_regions(self) -> dict[str, list[_StoredBox]]:
        """VCR's per-task rows map a name to one box, and all others to a list of boxes."""
        named: dict[str, Any] = self.meta_data.object_regions
        return {name: [boxes] if isinstance(boxes[0], int | float) else boxes for name, boxes in named.items() if boxes}

    def named_region(self, name: str) -> Box:
        return _box(_required(self.named_regions().get(name), f"meta_data.object_regions.{name}")[0])

    def text_options(self) -> list[str]:
        """MEDIC's rows mix the options of three tasks, and keep their own in `meta_data`."""
        options = self.meta_data.options or _required(self.options, "options")
        if not all(isinstance(option, str) for option in options):
            raise UserError(f"the options of {self.task_name} must be texts, not {brief(options)}")
        return options


def is_upstream_row(record: dict[str, Any]) -> bool:
    return "task_name" in record and "task" not in record and "instruction" not in record


def convert(record: dict[str, Any]) -> Record:
    """Raises Dropped for a row that gives away its answer or has no sound form, and UserError for a malformed one."""
    try:
        stored = msgspec.convert({key: value for key, value in record.items() if value is not None}, _Stored)
    except msgspec.ValidationError as error:
        raise UserError(f"not a row in MultiInstruct's format: {error}") from None
    name, unique_id = stored.task_name, str(stored.unique_id)
    if name == "open-domain_VQA":
        name = next((own for prefix, own in _RENAMED_BY_ID.items() if unique_id.startswith(prefix)), name)
    fields = _known_task(name, stored) if name in TASKS else _stored_prompt(stored)
    # Upstream's ids repeat within a task.
    digest = hashlib.blake2b(msgspec.json.encode(stored), digest_size=4).hexdigest()
    row = {"task": name, "id": f"{unique_id}-{digest}", "image": stored.image_path}
    if stored.region or stored.meta_data.object_regions or rows.ignores_exif(stored.image_path):
        row["orientation"] = "stored"
    return msgspec.json.decode(msgspec.json.encode(row | fields))


def _required(value: Any, name: str) -> Any:
    if value is None:
        raise UserError(f"the row has no `{name}`, which its task needs")
    return value


def _box(stored: _StoredBox) -> Box:
    """Clipped at the top and left. The other two edges need the photo's size, which upstream does not store."""
    try:
        corners = [float(each) for each in (stored.split() if isinstance(stored, str) else stored)]
    except (TypeError, ValueError, OverflowError):
        corners = []
    if len(corners) != 4 or not all(map(math.isfinite, corners)):
        raise UserError(f"{brief(stored)} is not a box of four numbers")
    x0, y0, x1, y1 = (max(corner, 0.0) for corner in corners)
    if x0 >= x1 or y0 >= y1:
        raise Dropped(rows.EMPTY_BOX)
    return Box(x0, y0, x1, y1)


def _sound_boxes(stored: list[_StoredBox]) -> list[Box]:
    boxes = []
    for each in stored:
        with suppress(Dropped):
            boxes.append(_box(each))
    return boxes


def _in_stored_order(choice: Record, stored: list[Any], key: Callable[[Any], object]) -> Record:
    """Otherwise the target would always come first."""
    keys = [key(option) for option in stored]
    if key(choice["target"]) not in keys:
        raise Dropped("the target is not among the options")
    choice["options"].sort(key=lambda option: keys.index(key(option)))
    return choice


def _text_choice(target: str, options: list[str]) -> Record:
    return _in_stored_order(rows.text_options(target, options), options, rows.text_key)


def _box_choice(name: str, stored: _Stored) -> Record:
    target = stored.regions()[0]
    wrong = options = _sound_boxes(_required(stored.options, "options"))
    if name in _IS_WRONG:
        given = stored.named_region("given_region")
        rows.located_answer(target, given)
        wrong = [box for box in options if _IS_WRONG[name](intersection(box, given), intersection(target, given))]
    # Further boxes in `region` are right too, so they cannot stay as wrong options.
    wrong = [box for box in wrong if box not in _sound_boxes(stored.region)]
    return _in_stored_order(rows.box_options(target, wrong, same_iou=rows.SAME_BOX_IOU), options, tuple)


def _answer(name: str, stored: _Stored, has_options: bool) -> Record:
    output = TASKS[name].output
    if output == "boxes":
        return {"target": _sound_boxes(stored.region) or stored.regions()}
    if output == "box":
        return _box_choice(name, stored) if has_options else {"target": stored.regions()[0]}
    if not has_options:
        return rows.answer_fields(stored.answer, stored.meta_data.answers)
    if name in _ORDER_TASKS:
        return _text_choice(stored.answer, ["previous", "next"])
    if name == "missing_object_selection":
        first, *also_missing = stored.answer.split(", ")
        return _text_choice(first, [option for option in stored.text_options() if option not in also_missing])
    return _text_choice(stored.answer, stored.text_options())


def _slot(name: str, slot: str, stored: _Stored) -> Any:
    match slot:
        case "question" | "text":
            return tidy(_required(getattr(stored, slot), slot))
        case "method":
            return tidy(_required(stored.meta_data.method, "meta_data.method"))
        case "relation":
            return tidy(_required(stored.meta_data.relation, "meta_data.relation")).lower()
        case "region" if name in _IS_WRONG or name == "if_region_overlap":
            return stored.named_region("given_region")
        case "other_region" if name == "if_region_overlap":
            return stored.regions()[0]
        case "subject_region" | "object_region" if TASKS[name].output == "box":
            return stored.named_region(slot.removesuffix("_region"))
        case "region" | "subject_region":
            return stored.regions()[0]
        case "other_region" | "object_region":
            return stored.regions(least=2)[1]
        case "context" if name == "commonsense_VQA":
            return rows.whereabouts({each: stored.named_region(each) for each in stored.named_regions()})
        case "context":
            context = _required(stored.context, "context")
            evidence = tidy(context if isinstance(context, str) else " ".join(context))
            if rows.states_verdict(evidence):
                raise Dropped(rows.GIVES_AWAY)
            return evidence
    raise Dropped(f"upstream's rows do not store the {slot} that the task needs")


def _next_step(stored: _Stored) -> Record:
    history, current = _required(stored.context, "context"), _required(stored.text, "text")
    history = history.splitlines() if isinstance(history, str) else history
    method = _required(stored.meta_data.method, "meta_data.method")
    rows.next_step_fields(method, history, current, stored.answer)  # Drops the row if any of its history is the answer.
    earlier = history[: history.index(current)] if current in history else history
    return rows.next_step_fields(method, earlier, current, stored.answer)


def _known_task(name: str, stored: _Stored) -> Record:
    if name == "wikihow_next_step":
        return _next_step(stored)
    if name == "visual_dialog":
        history = ((turn.q, turn.a) for turn in stored.meta_data.dialog_hist)
        return rows.dialogue_fields(history, _required(stored.question, "question")) | {"target": tidy(stored.answer)}
    slots = _slots(name)
    fields = {slot: _slot(name, slot, stored) for slot in slots if slot != "options"}
    fields |= _answer(name, stored, "options" in slots)
    if "relation" in fields and TASKS[name].output == "box":
        rows.located_answer(fields["target"], fields.get("subject_region") or fields["object_region"])
    elif "relation" in fields:
        rows.named_answer(fields["target"], fields["relation"])
    return fields


@cache
def _slots(name: str) -> tuple[str, ...]:
    return Template.parse(TASKS[name].instructions[0]).slots


def _parts(text: str, box_texts: set[str]) -> list[str | Box]:
    """Splits `text` at the boxes that the row's fields hold. Other numbers stay text."""
    if not box_texts:
        return [text] if text else []
    longest_first = "|".join(map(re.escape, sorted(box_texts, key=len, reverse=True)))
    pieces = re.split(rf"(?<!\d)(?<!\d\.)({longest_first})(?!\.?\d)", text)
    return [_box(piece) if position % 2 else piece for position, piece in enumerate(pieces) if piece]


def _value(text: str, box_texts: set[str]) -> Any:
    """A stored target or option as text, a box, several boxes, or a mixture."""
    parts = _parts(tidy(text), box_texts)
    boxes = [part for part in parts if isinstance(part, Box)]
    if not boxes:
        return tidy(text)
    if any(isinstance(part, str) and part.strip(" |") for part in parts):
        return {"parts": parts}
    return boxes if len(boxes) > 1 else boxes[0]


def _stored_prompt(stored: _Stored) -> Record:
    if stored.prompt is None:
        raise Dropped("the task is not built in and the row has no stored prompt")
    named = [box for boxes in stored.named_regions().values() for box in boxes]
    region_options = [each for each in stored.options or () if stored.region and _BOX_TEXT.fullmatch(str(each))]
    boxes = (*stored.region, *named, *region_options)
    box_texts = {each if isinstance(each, str) else " ".join(map(str, each)) for each in boxes if each}
    target = _value(stored.answer if stored.target is None else stored.target, box_texts)
    before, marker, after = stored.prompt.partition(_OPTIONS_MARKER)
    listed, _, rest = after.lstrip(" ").partition("\n")
    block = _SEPARATOR.join(map(str, stored.options or ()))
    if block and (lifted := after.lstrip(" ")).startswith(block):
        listed, rest = block, lifted.removeprefix(block)
    elif rest:
        rest = f"\n{rest}"
    shown = [option for option in listed.split(_SEPARATOR) if option.strip()]
    options = [_value(option, box_texts) for option in stored.meta_data.options or shown]
    if not marker or target not in options or len({type(option) for option in options}) > 1:
        # With no options, or a target that joins several of them, the answer is free text.
        return {
            "instruction": "<PROMPT>",
            "prompt": {"parts": _parts(stored.prompt.strip(), box_texts)},
            "target": target,
        }
    if isinstance(target, Box):
        choice = _in_stored_order(rows.box_options(target, options, same_iou=rows.SAME_BOX_IOU), options, tuple)
    else:
        choice = _text_choice(target, options) if isinstance(target, str) else {"options": options, "target": target}
    instruction, fields = "<OPTION>", {}
    if before.strip():
        instruction = f"<PROMPT>{before[len(before.rstrip()) :]}{instruction}"
        fields["prompt"] = {"parts": _parts(before.strip(), box_texts)}
    if rest.strip():
        instruction = f"{instruction}{rest[: -len(rest.lstrip())]}<REST>"
        fields["rest"] = {"parts": _parts(rest.strip(), box_texts)}
    return {"instruction": instruction} | fields | choice
