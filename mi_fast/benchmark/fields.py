"""The fields of a record, and the rules that they obey, whether they come from raw files or from upstream's rows.

A function here that returns a Record returns only some of its fields. Callers join them with `|`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mi_fast.schema.geometry import Box, iou
from mi_fast.schema.rows import Dropped, Record

# Two boxes that agree this well count as one answer in `box_accuracy`, so they must not compete as options.
SAME_PLACE_IOU = 0.5
# The looser bar for options that a dataset's annotators chose as wrong, and for an answer that is given as input.
SAME_BOX_IOU = 0.9

# Reasons for dropping a row that several tasks share.
GIVES_AWAY = "the prompt gives away the answer"
EMPTY_BOX = "the box is empty or outside the photo"
NO_ANSWER = "it has no answer"
NO_WRONG_OPTION = "no wrong option exists"
TIED_VOTES = "the votes are tied"

_EMPTY_CONTEXT = "(none)"
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_VERDICT = re.compile(
    r"\b(?:true|false|untrue|misleading|debunk\w*|hoax|pants on fire|we rate|our (?:ruling|rating))\b", re.IGNORECASE
)
# The boxes and the left and right of these datasets refer to the pixels as stored, whatever EXIF says.
_FOLDERS_THAT_IGNORE_EXIF = frozenset(
    (
        "MSCOCO2014",
        "TDIUC",
        "visual_genome",
        "visual7w",
        "GQA",
        "VCR",
        "visual_spatial_reasoning",
        "visual-spatial-reasoning",
    )
)


def ignores_exif(photo_path: str) -> bool:
    return not _FOLDERS_THAT_IGNORE_EXIF.isdisjoint(photo_path.split("/"))


def tidy(text: str) -> str:
    """`text` on one line with single spaces. A blank one drops the row."""
    tidied = " ".join(text.split())
    if not tidied:
        raise Dropped("a text is blank")
    return tidied


def text_key(text: str) -> str:
    """Equal for texts that differ only in case, punctuation or spacing."""
    key = text.casefold().replace(" ", "")
    if key.isalnum():  # Most texts are, and this test is much quicker than the pattern.
        return key
    return _NOT_ALPHANUMERIC.sub("", key)


def _plain_words(text: str) -> str:
    return _NOT_ALPHANUMERIC.sub(" ", text.casefold()).strip()


def contains_phrase(text: str, phrase: str) -> bool:
    """As whole words, whatever their case and punctuation."""
    return f" {_plain_words(phrase)} " in f" {_plain_words(text)} "


def states_verdict(text: str) -> bool:
    """Whether a fact checker's text tells how the claim was judged."""
    return _VERDICT.search(text) is not None


def text_options(target: str, wrong: Iterable[str], most: int | None = None) -> Record:
    """The target, and up to `most` of the wrong texts that repeat neither it nor each other."""
    option_by_key = {text_key(target): tidy(target)}
    for text in wrong:
        if text.strip():
            option_by_key.setdefault(text_key(text), tidy(text))
        wrong_count = len(option_by_key) - 1
        if wrong_count == most:
            break
    return _choice(list(option_by_key.values()))


def lies_on(box: Box, others: Iterable[Box]) -> bool:
    for other in others:  # noqa: SIM110 (a build calls this millions of times, and `any` takes half as long again)
        if iou(box, other) >= SAME_PLACE_IOU:
            return True
    return False


def box_options(target: Box, wrong: Iterable[Box], most: int | None = None, same_iou: float = SAME_PLACE_IOU) -> Record:
    """The target, and up to `most` of the wrong boxes that lie neither on it nor on each other."""
    options = [target]
    for box in wrong:
        if all(iou(box, option) < same_iou for option in options):
            options.append(box)
        wrong_count = len(options) - 1
        if wrong_count == most:
            break
    return _choice(options)


def _choice(options: list[Any]) -> Record:
    """The first option is the right one. Their order is changed later."""
    if len(options) < 2:
        raise Dropped(NO_WRONG_OPTION)
    return {"options": options, "target": options[0]}


def check_box_is_not_given(answer: Box, given: Box) -> None:
    """Drops a row whose answer is the box that its prompt shows."""
    if iou(answer, given) >= SAME_BOX_IOU:
        raise Dropped(GIVES_AWAY)


def check_text_is_not_given(answer: str, given: Iterable[str]) -> None:
    """Drops a row whose answer is part of a text that its prompt shows."""
    if any(contains_phrase(text, answer) for text in given):
        raise Dropped(GIVES_AWAY)


def next_step_fields(*, method: str, earlier: Sequence[str], current: str, following: str) -> Record:
    """For a wikiHow method: the steps so far, the current one, and the one that follows as the target."""
    target = tidy(following)
    check_text_is_not_given(target, given=(method, *earlier, current))
    context = "\n".join(tidy(step) for step in earlier if step.strip())
    return {"method": tidy(method), "context": context or _EMPTY_CONTEXT, "text": tidy(current), "target": target}


def _with_question_mark(text: str) -> str:
    return text.strip().removesuffix("?") + "?"


def dialogue_fields(history: Iterable[tuple[str, str]], question: str) -> Record:
    """`history` has the earlier questions, each with its answer."""
    context = "\n".join(f"Q: {_with_question_mark(asked)} A: {answer.strip()}" for asked, answer in history)
    return {"context": context or _EMPTY_CONTEXT, "question": _with_question_mark(tidy(question))}


def whereabouts(mentions: Mapping[str, Box]) -> dict[str, list[str | Box]] | str:
    """A context that says where each named person or object is, as text and boxes."""
    if not mentions:
        return _EMPTY_CONTEXT
    parts: list[str | Box] = []
    for name, box in mentions.items():
        separator = ", " if parts else ""
        parts += [f"{separator}{name} is at ", box]
    return {"parts": parts}


def _one_of(answers: list[Any]) -> Record:
    """The first is the target."""
    references = list(dict.fromkeys(answers))
    if len(references) == 1:
        return {"target": answers[0]}
    return {"target": answers[0], "references": references}


def text_answers(target: str, also_right: Iterable[str]) -> Record:
    """The target, with every distinct right answer as a reference where there are several."""
    return _one_of([tidy(target), *(tidy(answer) for answer in also_right if answer.strip())])


def box_answers(target: Box, also_right: Iterable[Box]) -> Record:
    return _one_of([target, *also_right])


def voted_answer(target: str, votes: Iterable[str]) -> Record:
    """As in the paper, the commonest answer alone is right. The votes are kept for the dataset's own soft accuracy."""
    cast = [" ".join(vote.split()) for vote in votes]
    if len(cast) < 2:
        return {"target": tidy(target)}
    return {"target": tidy(target), "scoring": {"votes": cast}}
