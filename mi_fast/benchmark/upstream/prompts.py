"""An upstream row of any other task keeps its stored prompt, in which its boxes and options are found again."""

import re
from typing import Any, NamedTuple

from mi_fast.benchmark.fields import tidy
from mi_fast.benchmark.upstream.choices import box_choice, text_choice
from mi_fast.benchmark.upstream.stored import StoredBox, StoredRow, parse_box
from mi_fast.schema.geometry import Box
from mi_fast.schema.rows import Dropped, Record

_OPTIONS_MARKER = "[Options]:"
_OPTION_SEPARATOR = "||||"
_NUMBER = r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
_FOUR_NUMBERS = re.compile(rf"{_NUMBER}(?: {_NUMBER}){{3}}")
# A box's text must not match inside longer numbers, as "2 3 40 50" would in "12 3 40 50.5".
_NOT_AFTER_DIGITS = r"(?<!\d)(?<!\d\.)"
_NOT_BEFORE_DIGITS = r"(?!\.?\d)"


class _CutPrompt(NamedTuple):
    """A prompt's list of options, and the text on either side of it."""

    before: str
    options: list[str]
    after: str


def prompt_fields(stored: StoredRow) -> Record:
    prompt = stored.prompt
    if prompt is None:
        raise Dropped("the task is not built in and the row has no stored prompt")
    box_texts = _box_texts(stored)
    target = _value(stored.answer if stored.target is None else stored.target, box_texts)
    cut = _cut_at_options(prompt, stored.options or [])
    options = [_value(option, box_texts) for option in stored.meta_data.options or cut.options]

    kinds_of_option = {type(option) for option in options}
    is_a_choice = _OPTIONS_MARKER in prompt and target in options and len(kinds_of_option) == 1
    if is_a_choice:
        choice = _choice(target, options)
        return _around_options(cut, box_texts) | choice
    # With no options, or a target that joins several of them, the answer is free text.
    return {"instruction": "<PROMPT>", "prompt": {"parts": _parts(prompt.strip(), box_texts)}, "target": target}


def _box_texts(stored: StoredRow) -> set[str]:
    """The boxes that the row's fields hold, as they are spelled in its prompt."""
    boxes = list(stored.region)
    for named in stored.named_regions().values():
        boxes += named
    if stored.region and stored.options:
        boxes += [option for option in stored.options if _FOUR_NUMBERS.fullmatch(str(option))]
    return {_spelled(box) for box in boxes if box}


def _spelled(box: StoredBox) -> str:
    return box if isinstance(box, str) else " ".join(str(number) for number in box)


def _parts(text: str, box_texts: set[str]) -> list[str | Box]:
    """Splits `text` at the boxes in `box_texts`. Other numbers stay text."""
    if not box_texts:
        return [text] if text else []
    longest_first = sorted(box_texts, key=len, reverse=True)
    any_box = "|".join(re.escape(box_text) for box_text in longest_first)
    pieces = re.split(f"{_NOT_AFTER_DIGITS}({any_box}){_NOT_BEFORE_DIGITS}", text)
    parts: list[str | Box] = []
    for position, piece in enumerate(pieces):
        is_box = position % 2 == 1  # `re.split` gives text and matches by turns.
        if piece:
            parts.append(parse_box(piece) if is_box else piece)
    return parts


def _value(text: str, box_texts: set[str]) -> Any:
    """A stored target or option as text, a box, several boxes, or a mixture."""
    text = tidy(text)
    parts = _parts(text, box_texts)
    boxes = [part for part in parts if isinstance(part, Box)]
    if not boxes:
        return text
    has_words = any(isinstance(part, str) and part.strip(" |") for part in parts)
    if has_words:
        return {"parts": parts}
    return boxes if len(boxes) > 1 else boxes[0]


def _cut_at_options(prompt: str, stored_options: list[StoredBox]) -> _CutPrompt:
    """The list after the marker ends where the stored options end, or else at the end of its line."""
    before, _, tail = prompt.partition(_OPTIONS_MARKER)
    tail = tail.lstrip(" ")
    listed = _OPTION_SEPARATOR.join(str(option) for option in stored_options)
    if not listed or not tail.startswith(listed):
        listed = tail.partition("\n")[0]
    options = [option for option in listed.split(_OPTION_SEPARATOR) if option.strip()]
    return _CutPrompt(before=before, options=options, after=tail.removeprefix(listed))


def _choice(target: Any, options: list[Any]) -> Record:
    if isinstance(target, Box):
        return box_choice(target, wrong=options, options=options)
    if isinstance(target, str):
        return text_choice(target, options)
    return {"options": options, "target": target}


def _around_options(cut: _CutPrompt, box_texts: set[str]) -> Record:
    """An instruction that puts the options back between the two texts, with the white space that was there."""
    instruction = "<OPTION>"
    fields = {}
    if cut.before.strip():
        space = cut.before.removeprefix(cut.before.rstrip())
        instruction = f"<PROMPT>{space}{instruction}"
        fields["prompt"] = {"parts": _parts(cut.before.strip(), box_texts)}
    if cut.after.strip():
        space = cut.after.removesuffix(cut.after.lstrip())
        instruction = f"{instruction}{space}<REST>"
        fields["rest"] = {"parts": _parts(cut.after.strip(), box_texts)}
    return {"instruction": instruction} | fields
