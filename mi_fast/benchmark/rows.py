"""The rules that every row obeys, whether it is built from raw files or converted from upstream's."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from mi_fast.schema.geometry import Box, iou
from mi_fast.schema.rows import Dropped, Record

# Two boxes that agree this well count as one answer in `box_accuracy`, so they must not compete as options.
SAME_PLACE_IOU = 0.5
# The looser bar for options that a dataset's annotators chose as wrong, and for an answer that is given as input.
SAME_BOX_IOU = 0.9
NOTHING = "(none)"
NO_OBJECT = "None"
GIVES_AWAY = "the prompt gives away the answer"
EMPTY_BOX = "the box is empty or outside the photo"

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_VERDICT = re.compile(
    r"\b(?:true|false|untrue|misleading|debunk\w*|hoax|pants on fire|we rate|our (?:ruling|rating))\b", re.IGNORECASE
)
# The boxes and the left and right of these datasets refer to the pixels as stored, whatever EXIF says.
_IGNORE_EXIF = frozenset(("MSCOCO2014", "visual_genome", "visual7w", "GQA", "VCR", "visual_spatial_reasoning"))


def ignores_exif(photo_path: str) -> bool:
    return not _IGNORE_EXIF.isdisjoint(photo_path.split("/"))


def tidy(text: str) -> str:
    """`text` on one line with single spaces. A blank one drops the row."""
    if tidied := " ".join(text.split()):
        return tidied
    raise Dropped("a text is blank")


def text_key(text: str) -> str:
    """Equal for texts that differ only in case, punctuation or spacing."""
    key = text.casefold().replace(" ", "")
    return key if key.isalnum() else _NOT_ALPHANUMERIC.sub("", key)


def contains_phrase(text: str, phrase: str) -> bool:
    text_words, phrase_words = (_NOT_ALPHANUMERIC.sub(" ", each.casefold()).strip() for each in (text, phrase))
    return f" {phrase_words} " in f" {text_words} "


def states_verdict(text: str) -> bool:
    return _VERDICT.search(text) is not None


def text_options(target: str, wrong: Iterable[str], most: int | None = None) -> Record:
    """The target, and up to `most` of the wrong texts that repeat neither it nor each other."""
    options = {text_key(target): tidy(target)}
    for text in wrong:
        if text.strip():
            options.setdefault(text_key(text), tidy(text))
        if len(options) - 1 == most:
            break
    return _choice(list(options.values()))


def box_options(target: Box, wrong: Iterable[Box], most: int | None = None, same_iou: float = SAME_PLACE_IOU) -> Record:
    """The target, and up to `most` of the wrong boxes that lie neither on it nor on each other."""
    options = [target]
    apart = (box for box in wrong if all(iou(box, kept) < same_iou for kept in options))
    for box in islice(apart, most):
        options.append(box)
    return _choice(options)


def _choice(options: list[Any]) -> Record:
    if len(options) < 2:
        raise Dropped("no wrong option exists")
    return {"options": options, "target": options[0]}


def located_answer(answer: Box, given: Box) -> Box:
    if iou(answer, given) >= SAME_BOX_IOU:
        raise Dropped(GIVES_AWAY)
    return answer


def named_answer(name: str, relation: str) -> str:
    if contains_phrase(relation, tidy(name)):
        raise Dropped(GIVES_AWAY)
    return tidy(name)


def next_step_fields(method: str, earlier: Sequence[str], current: str, following: str) -> Record:
    if any(contains_phrase(shown, tidy(following)) for shown in (method, *earlier, current)):
        raise Dropped(GIVES_AWAY)
    context = "\n".join(tidy(step) for step in earlier if step.strip()) or NOTHING
    return {"method": tidy(method), "context": context, "text": tidy(current), "target": tidy(following)}


def dialogue_fields(history: Iterable[tuple[str, str]], question: str) -> Record:
    def asked(text: str) -> str:
        return text.strip().removesuffix("?") + "?"

    context = "\n".join(f"Q: {asked(earlier)} A: {answer.strip()}" for earlier, answer in history)
    return {"context": context or NOTHING, "question": asked(tidy(question))}


def whereabouts(mentions: Mapping[str, Box]) -> Record | str:
    """Says where each named person or object is, as text and boxes."""
    parts: list[str | Box] = []
    for name, box in mentions.items():
        parts += [f"{', ' if parts else ''}{name} is at ", box]
    return {"parts": parts} if parts else NOTHING


def answer_fields(target: str, answers: Iterable[str]) -> Record:
    """The target, with every distinct answer as a reference where there are several."""
    references = list(dict.fromkeys(tidy(answer) for answer in (target, *filter(str.strip, answers))))
    return {"target": references[0]} | ({"references": references} if len(references) > 1 else {})
