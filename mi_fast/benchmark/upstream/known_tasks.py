"""An upstream row of a built-in task is rebuilt from its fields, so that all the task's instructions apply."""

from functools import cache
from typing import Any

from mi_fast.benchmark.fields import (
    GIVES_AWAY,
    check_box_is_not_given,
    check_text_is_not_given,
    dialogue_fields,
    next_step_fields,
    states_verdict,
    tidy,
    voted_answer,
    whereabouts,
)
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.upstream.choices import box_choice, text_choice
from mi_fast.benchmark.upstream.stored import StoredRow, nonempty_boxes, required
from mi_fast.schema.geometry import Box, intersection
from mi_fast.schema.rows import Dropped, Record
from mi_fast.schema.templates import Template

_STEP_ORDER_TASKS = ("wikihow_text_image_step_order", "wikihow_image_text_step_order")
# These ask which option overlaps a given region, in one way or another.
_OVERLAP_CHOICE_TASKS = (
    "select_overlap_most_region",
    "select_overlap_least_region",
    "select_overlaped_region",
    "select_nonoverlaped_region",
)


def known_task_fields(name: str, stored: StoredRow) -> Record:
    if name == "wikihow_next_step":
        return _next_step(stored)
    if name == "visual_dialog":
        return _dialogue_turn(stored)

    slots = _slots(name)
    fields = {slot: _slot_value(name, slot, stored) for slot in slots if slot != "options"}
    if "options" in slots:
        fields |= _choice(name, stored)
    else:
        fields |= _free_answer(name, stored)
    if "relation" in fields:
        _check_relation(name, fields)
    return fields


@cache
def _slots(name: str) -> tuple[str, ...]:
    """All of a task's instructions have the same slots."""
    return Template.parse(TASKS[name].instructions[0]).slots


def _next_step(stored: StoredRow) -> Record:
    context = required(stored.context, "context")
    current = required(stored.text, "text")
    method = required(stored.meta_data.method, "meta_data.method")
    following = tidy(stored.answer)

    # Upstream's history can run past the current step. Only the steps before it are kept, but all are checked.
    history = context.splitlines() if isinstance(context, str) else context
    check_text_is_not_given(following, given=history)
    earlier = history[: history.index(current)] if current in history else history
    return next_step_fields(method=method, earlier=earlier, current=current, following=following)


def _dialogue_turn(stored: StoredRow) -> Record:
    history = [(turn.q, turn.a) for turn in stored.meta_data.dialog_hist]
    fields = dialogue_fields(history, required(stored.question, "question"))
    return fields | {"target": tidy(stored.answer)}


def _slot_value(name: str, slot: str, stored: StoredRow) -> Any:
    match slot:
        case "question":
            return tidy(required(stored.question, "question"))
        case "text":
            return tidy(required(stored.text, "text"))
        case "method":
            return tidy(required(stored.meta_data.method, "meta_data.method"))
        case "relation":
            return tidy(required(stored.meta_data.relation, "meta_data.relation")).lower()
        case "region" | "other_region" | "subject_region" | "object_region":
            return _region(name, slot, stored)
        case "context" if name == "commonsense_VQA":
            return whereabouts({mention: stored.named_region(mention) for mention in stored.named_regions()})
        case "context":
            return _evidence(stored)
    raise Dropped(f"upstream's rows do not store the {slot} that the task needs")


def _region(name: str, slot: str, stored: StoredRow) -> Box:
    """A slot's box is in `region`, unless that holds the answer or the box to compare with. Then it has a name."""
    if name == "if_region_overlap":
        return stored.named_region("given_region") if slot == "region" else stored.regions()[0]
    if name in _OVERLAP_CHOICE_TASKS:
        return stored.named_region("given_region")
    if slot in ("subject_region", "object_region") and TASKS[name].output == "box":
        return stored.named_region(slot.removesuffix("_region"))
    if slot in ("region", "subject_region"):
        return stored.regions()[0]
    return stored.regions(least=2)[1]


def _evidence(stored: StoredRow) -> str:
    context = required(stored.context, "context")
    evidence = tidy(context if isinstance(context, str) else " ".join(context))
    if states_verdict(evidence):
        raise Dropped(GIVES_AWAY)
    return evidence


def _free_answer(name: str, stored: StoredRow) -> Record:
    output = TASKS[name].output
    if output == "boxes":
        # With no usable box, `regions` raises the reason.
        return {"target": nonempty_boxes(stored.region) or stored.regions()}
    if output == "box":
        return {"target": stored.regions()[0]}
    return voted_answer(stored.answer, stored.meta_data.answers)


def _choice(name: str, stored: StoredRow) -> Record:
    if TASKS[name].output == "box":
        return _choice_of_boxes(name, stored)
    if name in _STEP_ORDER_TASKS:
        return text_choice(stored.answer, ["previous", "next"])
    if name == "missing_object_selection":
        # Upstream's target joins every missing object. The first stays, and the others cannot be wrong options.
        first, *also_missing = stored.answer.split(", ")
        return text_choice(first, [option for option in stored.text_options() if option not in also_missing])
    return text_choice(stored.answer, stored.text_options())


def _choice_of_boxes(name: str, stored: StoredRow) -> Record:
    right = stored.regions()  # The first is the target. The others are right too, so they cannot be wrong options.
    target = right[0]
    options = nonempty_boxes(required(stored.options, "options"))
    wrong = [box for box in options if box not in right]
    if name in _OVERLAP_CHOICE_TASKS:
        given = stored.named_region("given_region")
        check_box_is_not_given(target, given)
        wrong = [box for box in wrong if _is_worse_answer(name, box, target=target, given=given)]
    return box_choice(target, wrong=wrong, options=options)


def _is_worse_answer(name: str, option: Box, *, target: Box, given: Box) -> bool:
    """Whether an option is really wrong in one of the overlap tasks, and does not tie with the target or beat it."""
    overlap = intersection(option, given)
    target_overlap = intersection(target, given)
    if name == "select_overlap_most_region":
        return overlap < target_overlap
    if name == "select_overlap_least_region":
        return overlap > target_overlap
    if name == "select_overlaped_region":
        return overlap == 0 and target_overlap > 0
    return overlap > 0 and target_overlap == 0


def _check_relation(name: str, fields: Record) -> None:
    """Drops a row that asks for one end of a relation and shows that end in its prompt."""
    if TASKS[name].output == "box":
        given = fields.get("subject_region") or fields["object_region"]
        check_box_is_not_given(fields["target"], given)
    else:
        check_text_is_not_given(fields["target"], given=[fields["relation"]])
