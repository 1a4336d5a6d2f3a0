"""Parses the fields, options and answers of a record."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from mi_fast.data.box_input import boxes_in_text, pixel_box
from mi_fast.data.image_sources import settled_name
from mi_fast.runtime.errors import UserError, brief, located, suggestion
from mi_fast.schema.outputs import Output
from mi_fast.schema.templates import OPTIONS
from mi_fast.schema.values import Value, parse_value

MAX_OPTIONS = 10_000

_ANSWER_KEYS = ("target", "references", OPTIONS)
_STARTS_OF_BOXES = tuple("[(-0123456789")
_NUMBER_WITH_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")
_OPTIONS_SHOWN = 10  # In a message.
_OPTIONS_SEARCHED = 100  # For one that the target may be a misspelling of.


@lru_cache(maxsize=64)  # Many rows share one long list of options, and so get the same tuple.
def _plain_texts(items: tuple[str, ...]) -> tuple[Value, ...] | None:
    """None if an item may be a box in quotes, and so needs a closer look."""
    if any(item.lstrip().startswith(_STARTS_OF_BOXES) and boxes_in_text(item) for item in items):
        return None
    return tuple(map(parse_value, items))


class RecordValues:
    """`stated_output` is what the record or its task says. Pictures' paths start at `folder`."""

    def __init__(self, record: Mapping[str, Any], stated_output: Output | None, folder: str) -> None:
        self._record = record
        self._stated_output = stated_output
        self._folder = folder
        self._box_format = record.get("box_format")

    def one(self, key: str) -> Value:
        return self._parse(key, self._record[key])

    def many(self, key: str) -> tuple[Value, ...]:
        """Empty if the record lacks the key."""
        items = self._record.get(key, ())
        if not isinstance(items, list | tuple):
            raise UserError(f'{key}: expected a list, such as ["red", "blue"], not {brief(items)}')
        if len(items) > MAX_OPTIONS:
            raise UserError(f"{key}: {len(items):,} entries, and the limit is {MAX_OPTIONS:,}")
        is_all_text = set(map(type, items)) == {str}
        if is_all_text and (texts := _plain_texts(tuple(items))):
            return texts
        return tuple(self._parse(key, item) for item in items)

    def _parse(self, key: str, raw: Any) -> Value:
        with located(key):
            value = parse_value(
                raw,
                make_box=lambda given: pixel_box(given, self._box_format),
                find_image=lambda written: settled_name(written, self._folder),
            )
            if value.kind == "text" and not isinstance(raw, dict) and self._is_box_as_text(key, raw, value.text):
                way_out = '"output": "text"' if key in _ANSWER_KEYS else '{"parts": [...]}'
                raise UserError(
                    f"{brief(raw)} is text; write a box as a list of four numbers, without quotes "
                    f"(if text is meant, use {way_out})"
                )
        return value

    def _is_box_as_text(self, key: str, raw: Any, text: str) -> bool:
        """Such text would be learnt as digits, and scored as words."""
        if not text.startswith(_STARTS_OF_BOXES) or text.isdecimal():  # Nearly all text ends here.
            return False
        return self._may_mean_a_box(key, raw, text) and bool(boxes_in_text(text))

    def _may_mean_a_box(self, key: str, raw: Any, text: str) -> bool:
        """Four numbers may be just that, so something else in the record must speak for a box."""
        is_answer = key in _ANSWER_KEYS
        if is_answer and self._stated_output == "text":
            return False
        if isinstance(raw, list) or "box" in key or "region" in key or (is_answer and self._box_format):
            return True
        is_bracketed = text[0] in "[("
        is_listed = is_answer and "," in text and not _NUMBER_WITH_THOUSANDS.fullmatch(text)
        return "image" in self._record and (is_bracketed or is_listed)


def check_options(options: Sequence[Value], target: Value | None) -> None:
    distinct = {option.parts for option in options}
    if len(distinct) < len(options):
        counts = Counter(option.parts for option in options)
        repeated = next(option for option in options if counts[option.parts] > 1)
        raise UserError(f"options: {brief(repeated.to_json())} is there twice")

    kinds = {option.kind for option in options}
    if "image" in kinds and len(kinds) > 1:
        raise UserError("options: images cannot be mixed with text or boxes")

    if target is not None and target.parts not in distinct:
        hint = ""
        if target.kind == "text":
            hint = suggestion(target.text, [option.text for option in options[:_OPTIONS_SEARCHED]])
        shown = brief([option.to_json() for option in options[:_OPTIONS_SHOWN]])
        raise UserError(f"the target {brief(target.to_json())} is not among the options {shown}{hint}")
