"""The score of one prediction, from 0 to 1."""

import re
import string
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from mi_fast.tokens.geometry import Box, iou
from mi_fast.tokens.values import Value

IOU_THRESHOLD = 0.5
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)

Values = Sequence[Value]


@lru_cache(256)  # Each of a row's answers is compared with all the others.
def normalised(text: str) -> str:
    """Lower case, no ASCII punctuation, single spaces. Articles stay."""
    return " ".join(text.lower().translate(_NO_PUNCTUATION).split())


def chosen_option(prediction: Value, options: Values) -> Value | None:
    """The option that a free answer stands for: the same text or, among boxes, the one that it overlaps most."""
    if exact := next((option for option in options if option.parts == prediction.parts), None):
        return exact
    if options and all(option.kind == "box" for option in options):
        if not prediction.boxes:
            return None
        overlap, best = max(((iou(prediction.boxes[0], o.boxes[0]), o) for o in options), key=lambda pair: pair[0])
        return best if overlap else None
    return next((option for option in options if option.text == prediction.text), None)


def accuracy(prediction: Value, references: Values, options: Values) -> float:
    # An answer that is another option is wrong even if the two normalise alike, as -1 and 1 do.
    if (option := chosen_option(prediction, options)) is not None:
        return any(option.parts == right.parts or option.text == right.text for right in references)
    if all(right.kind in ("box", "boxes") for right in references):
        return not options and box_f1(prediction, references, options) == 1
    answer = normalised(prediction.text)
    return any(answer == normalised(right.text) if answer else prediction.text == right.text for right in references)


@cache
def _rouge_scorer() -> Any:
    from nltk.stem.porter import PorterStemmer
    from rouge_score import rouge_scorer

    stem = lru_cache(1 << 16)(PorterStemmer().stem)

    class Tokenizer:
        """The library's own, with stems remembered: stemming is most of its time."""

        def tokenize(self, text: str) -> list[str]:
            return [stem(word) if len(word) > 3 else word for word in re.findall("[a-z0-9]+", text.lower())]

    return rouge_scorer.RougeScorer(["rougeL"], tokenizer=Tokenizer())


def rouge_l(prediction: Value, references: Values, options: Values) -> float:
    texts = {right.text for right in references}
    return max(_rouge_scorer().score(text, prediction.text)["rougeL"].fmeasure for text in texts)


def box_accuracy(prediction: Value, references: Values, options: Values) -> float:
    """Whether the first box overlaps a right one enough; or, where there is no object, whether none is given."""
    if not prediction.boxes:
        return not prediction.text and any(not right.parts for right in references)
    return any(iou(prediction.boxes[0], box) >= IOU_THRESHOLD for right in references for box in right.boxes)


def _most_matches(found: Sequence[Box], wanted: Sequence[Box]) -> int:
    """The size of the largest one-to-one matching, by augmenting paths, so that the order of boxes has no effect."""
    near = [[index for index, box in enumerate(wanted) if iou(guess, box) >= IOU_THRESHOLD] for guess in found]
    owner: dict[int, int] = {}

    def place(guess: int, tried: set[int]) -> bool:
        for index in sorted(near[guess], key=owner.__contains__):
            if index not in tried:
                tried.add(index)
                if index not in owner or place(owner[index], tried):
                    owner[index] = guess
                    return True
        return False

    return sum(place(guess, set()) for guess in range(len(found)))


def box_f1(prediction: Value, references: Values, options: Values) -> float:
    found = prediction.boxes

    def f1(wanted: Sequence[Box]) -> float:
        return 2 * _most_matches(found, wanted) / (len(found) + len(wanted)) if found or wanted else not prediction.text

    return max(f1(right.boxes) for right in references)


def same_answer(a: Value, b: Value, options: Values) -> bool:
    """Whether two predictions agree, right or not."""
    first, second = chosen_option(a, options), chosen_option(b, options)
    if first and second:
        return first == second
    return box_f1(a, [b], ()) == 1 if a.boxes and b.boxes else normalised(a.text) == normalised(b.text)


METRIC_FUNCTIONS: dict[str, Callable[[Value, Values, Values], float]] = {
    function.__name__: function for function in (accuracy, rouge_l, box_accuracy, box_f1)
}
