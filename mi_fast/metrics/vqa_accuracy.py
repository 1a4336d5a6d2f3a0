"""The soft accuracy of VQAv2, OK-VQA and TextVQA, with the normalisation of VQA's evaluation code."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from mi_fast.metrics.metric import Metric
from mi_fast.metrics.text import DIGITS
from mi_fast.schema.values import Value

_VOTES_FOR_FULL_CREDIT = 3
_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_COMMA_IN_NUMBER = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
_ARTICLES = ("a", "an", "the")
_NUMBERS = DIGITS | {"none": "0"}

# These are recognised with one apostrophe missing. Those that would then be other words, such as "she'll", are not.
_CONTRACTIONS = """
    ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't mightn't mustn't needn't oughtn't
    shan't shouldn't wasn't weren't won't wouldn't
    could've might've must've not've should've they've we've what've where've who've would've you've
    couldn't've hadn't've mightn't've shouldn't've wouldn't've
    he'd how'd it'd somebody'd someone'd something'd there'd they'd where'd who'd you'd
    he'd've it'd've she'd've somebody'd've someone'd've something'd've there'd've they'd've we'd've who'd've you'd've
    how'll it'll somebody'll someone'll something'll they'll what'll who'll why'll you'll
    he's how's somebody's someone's that's there's what's when's where's who's why's
    there're they're what're why're you're
    ma'am o'clock 'ow's'at 'twas y'all y'all'll y'all'd've
"""


def _without_one_apostrophe(word: str) -> Iterator[str]:
    for found in re.finditer("'", word):
        yield word[: found.start()] + word[found.end() :]


_SPELT_OUT = {slip: word for word in _CONTRACTIONS.split() for slip in _without_one_apostrophe(word)}


def _without_marks(text: str) -> str:
    """A mark parts words, as in "t-shirt". It is dropped instead if it also occurs beside a space."""
    drops_all = _COMMA_IN_NUMBER.search(text) is not None
    result = text
    for mark in _MARKS:
        if mark in text:
            is_dropped = drops_all or f"{mark} " in text or f" {mark}" in text
            result = result.replace(mark, "" if is_dropped else " ")
    return _FULL_STOP.sub("", result)


@lru_cache(maxsize=1 << 14)  # A row's votes recur under each instruction.
def vqa_form(text: str) -> str:
    text = _without_marks(text.replace("\n", " ").replace("\t", " ").strip())
    words = [_NUMBERS.get(word, word) for word in text.lower().split()]
    return " ".join(_SPELT_OUT.get(word, word) for word in words if word not in _ARTICLES)


def vqa_accuracy(prediction: Value, references: Sequence[Value], options: Sequence[Value]) -> float:
    """The mean, over the ways of leaving one vote out, of a third for each other vote that agrees, and at most 1."""
    if not prediction.text:  # It would otherwise equal a vote of "a".
        return 0
    answer = vqa_form(prediction.text)
    agrees = [vqa_form(vote.text) == answer for vote in references]
    agreeing = sum(agrees)
    return sum(min((agreeing - left_out) / _VOTES_FOR_FULL_CREDIT, 1) for left_out in agrees) / len(agrees)


VQA_ACCURACY = Metric(name="vqa_accuracy", title="VQA accuracy", outputs=("text",), score=vqa_accuracy, needs="votes")
