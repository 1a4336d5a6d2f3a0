"""Checks the keys of a record: which of them hold something, and whether they fit its instructions."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from mi_fast.data.box_input import BOX_FORMATS
from mi_fast.metrics.registry import METRICS
from mi_fast.runtime.errors import UserError, brief, brief_list, misspelling, suggestion
from mi_fast.schema.outputs import OUTPUTS
from mi_fast.schema.rows import Record
from mi_fast.schema.templates import OPTIONS, RESERVED_KEYS, Template

SCORING = "scoring"  # Not a reserved key: a row may also have a field of this name.
# The keys that take one of a few words.
_CHOICES = {
    "output": OUTPUTS,
    "metric": tuple(METRICS),
    "box_format": BOX_FORMATS,
    "orientation": ("upright", "stored"),
}
_ABSENT_IF_EMPTY = ("image", "task", "instruction", "options", "references", *_CHOICES)
# A misspelling of one of these would change the row without a word.
_OPTIONAL_KEYS = ("task", "image", "instruction", "target", "references", "options", "box_format", "orientation")
_MISSPELLING_CUTOFF = 0.82


class KeyUse(NamedTuple):
    slots: tuple[str, ...]  # The keys that fill a slot, apart from the options.
    unused: tuple[str, ...]


def present_keys(written: Mapping[str, Any]) -> Record:
    """The record without the keys that hold nothing. Checks those that take one of a few words."""
    record = {key: value for key, value in written.items() if value is not None}
    for key in _ABSENT_IF_EMPTY:
        if isinstance(value := record.get(key), str | list) and not value:  # An image may be an array.
            del record[key]
    for key, choices in _CHOICES.items():
        if key in record and record[key] not in choices:
            hint = "; the answer goes in `target`" if key == "output" and "target" not in record else ""
            raise UserError(f"{key} is one of {', '.join(choices)}, not {brief(record[key])}{hint}")
    return record


def _check_no_slot_is_miswritten(names: Sequence[str], templates: tuple[Template, ...]) -> None:
    """Refuses <name> and {name}, where <NAME> was meant."""
    wording = "".join(text for template in templates for text in template.texts)
    for name in names:
        # An upper-case <NAME> in the wording was written as <<NAME>>, so it is text on purpose.
        in_angles = rf"(?-i:<(?![A-Z0-9_]+>)){re.escape(name)}>"
        in_braces = rf"\{{{re.escape(name)}\}}"
        if written := re.search(f"{in_angles}|{in_braces}", wording, re.IGNORECASE):
            raise UserError(f"the instruction has {written[0]}, which is no slot; slots look like <{name.upper()}>")


@lru_cache(maxsize=1024)  # The rows of a task have the same keys and templates.
def check_keys(keys: tuple[str, ...], templates: tuple[Template, ...]) -> KeyUse:
    """Refuses a slot that no key fills, and a key that looks like a slip."""
    slots = tuple(dict.fromkeys(slot for template in templates for slot in template.slots))
    known = {*slots, *RESERVED_KEYS, OPTIONS, SCORING}
    unused = tuple(key for key in keys if key not in known)

    for slot in slots:
        if slot not in keys:
            name = "OPTION" if slot == OPTIONS else slot.upper()
            hint = misspelling(slot, unused) or (f"; it has {brief_list(unused)}" if unused else "")
            raise UserError(f"the instruction has the slot <{name}>, and the row has no {slot!r}{hint}")

    absent_keys = set(_OPTIONAL_KEYS).difference(keys)
    for key in unused:
        if hint := suggestion(key, absent_keys, cutoff=_MISSPELLING_CUTOFF):
            raise UserError(f"unknown key {brief(key)}{hint}")

    unshown = list(unused)
    if OPTIONS in keys and OPTIONS not in slots:
        unshown += [OPTIONS, "option"]
    _check_no_slot_is_miswritten(unshown, templates)
    return KeyUse(slots=tuple(slot for slot in slots if slot != OPTIONS), unused=unused)
