"""Whether an answer is a right one, and whether two answers are the same."""

import re
from collections.abc import Sequence
from functools import lru_cache

from mi_fast.metrics.boxes import box_f1
from mi_fast.metrics.metric import Metric
from mi_fast.metrics.text import DIGITS, folded, normalised
from mi_fast.schema.geometry import iou
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.values import Value

# Only before a word, so that "A", "A, B" and "vitamin A" keep their letter.
_LEADING_ARTICLE = re.compile(r"\A\s*(a|an|the)\s+(?=[^\W\d]{2})", re.IGNORECASE)


@lru_cache(maxsize=256)  # Each of a row's answers is compared with all the others.
def _open_form(text: str) -> str:
    """For a question without options, where "two" is as good as "2", and "the cat" as "cat"."""
    words = normalised(_LEADING_ARTICLE.sub("", text)).split()
    return " ".join(DIGITS.get(word, word) for word in words)


def _same_text(a: str, b: str, has_options: bool) -> bool:
    if not normalised(a):  # Nothing but punctuation.
        return folded(a) == folded(b)
    if normalised(a) == normalised(b):
        return True
    return not has_options and _open_form(a) == _open_form(b)


def _nearest_box(prediction: Value, options: Sequence[Value]) -> list[Value]:
    if not prediction.boxes:
        return []
    overlaps = [iou(prediction.boxes[0], option.boxes[0]) for option in options]
    most = max(overlaps)
    return [options[overlaps.index(most)]] if most else []


def meant_options(prediction: Value, options: Sequence[Value]) -> list[Value]:
    """The options that an answer is closest to: as it is written, else but for case, else once normalised."""
    if not options:
        return []
    if exact := [option for option in options if option.parts == prediction.parts]:
        return exact
    if all(option.kind == "box" for option in options):
        return _nearest_box(prediction, options)
    answer = prediction.text
    for form in (str, folded, normalised):
        wanted = form(answer)
        if wanted and (alike := [option for option in options if form(option.text) == wanted]):
            return alike
    return []


def _is_right_option(option: Value, references: Sequence[Value], options: Sequence[Value]) -> bool:
    if any(option.parts == right.parts or option.text == right.text for right in references):
        return True
    # A reference may spell its option in another way, such as "yes" for "Yes".
    return any(option in meant_options(right, options) for right in references if right.kind == "text")


def accuracy(prediction: Value, references: Sequence[Value], options: Sequence[Value]) -> float:
    if meant := meant_options(prediction, options):
        # An answer that could as well be a wrong option is wrong.
        return all(_is_right_option(option, references, options) for option in meant)
    if all(right.kind in BOX_OUTPUTS for right in references):
        return not options and box_f1(prediction, references, options) == 1
    return any(_same_text(prediction.text, right.text, bool(options)) for right in references)


def same_answer(a: Value, b: Value, options: Sequence[Value]) -> bool:
    """Whether two predictions agree, right or not."""
    first = meant_options(a, options)
    second = meant_options(b, options)
    if first and second:
        return first == second
    if a.boxes and b.boxes:
        return box_f1(a, [b], ()) == 1
    return _same_text(a.text, b.text, bool(options))


ACCURACY = Metric(name="accuracy", title="accuracy", outputs=("text", *BOX_OUTPUTS), score=accuracy)
