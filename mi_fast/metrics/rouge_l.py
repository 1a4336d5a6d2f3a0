"""ROUGE-L for every script. ASCII text scores exactly as in `rouge-score` with stemming."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from mi_fast.metrics.metric import Metric
from mi_fast.metrics.text import folded
from mi_fast.schema.values import Value

_SCRIPTS_WITHOUT_SPACES = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
UNSPACED_SCRIPTS = "".join(rf"\p{{{script}}}" for script in _SCRIPTS_WITHOUT_SPACES)  # For a class of `regex`.
_ASCII_WORD = re.compile("[a-z0-9]+")  # Several times faster than the pattern for every script.
_SHORTEST_STEMMED = 4  # As in `rouge-score`.


class _Tokenizer:
    """Words; in scripts that put no space between words, each character with its marks."""

    def __init__(self) -> None:
        import regex
        from nltk.stem.porter import PorterStemmer

        letter = r"[\p{L}\p{N}]"
        unspaced = f"[{UNSPACED_SCRIPTS}]"
        self._words = regex.compile(rf"(?={letter}){unspaced}\p{{M}}*|(?:(?!{unspaced}){letter}\p{{M}}*)+")
        self._stem = lru_cache(maxsize=1 << 16)(PorterStemmer().stem)  # Stemming is most of the time.

    def tokenize(self, text: str) -> list[str]:
        text = folded(text)
        words = _ASCII_WORD.findall(text) if text.isascii() else self._words.findall(text)
        if not words:  # An answer may be a sign or an emoji alone.
            return [sign for sign in text if not sign.isascii() and not sign.isspace()]
        return [self._stem(word) if len(word) >= _SHORTEST_STEMMED and word.isascii() else word for word in words]


@cache
def _scorer() -> Any:
    from rouge_score.rouge_scorer import RougeScorer  # It takes a second to import.

    return RougeScorer(["rougeL"], tokenizer=_Tokenizer())


def rouge_l(prediction: Value, references: Sequence[Value], options: Sequence[Value]) -> float:
    if not prediction.text:
        return any(right.is_empty_list for right in references)
    texts = {right.text for right in references}
    return max(_scorer().score(text, prediction.text)["rougeL"].fmeasure for text in texts)


ROUGE_L = Metric(name="rouge_l", title="ROUGE-L", outputs=("text",), score=rouge_l)
