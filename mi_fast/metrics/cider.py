"""CIDEr-D, as COCO's caption evaluation has it. The task's own references are the corpus."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from mi_fast.metrics.metric import AnsweredRow, Metric, OverTask, only_statistic
from mi_fast.metrics.rouge_l import UNSPACED_SCRIPTS, rouge_l
from mi_fast.metrics.text import folded

if TYPE_CHECKING:
    from numpy import ndarray

_LONGEST_NGRAM = 4
_LENGTH_SIGMA = 6
_SCALE = 10

_Ngram = tuple[str, ...]


@lru_cache(maxsize=1)
def _token_pattern() -> re.Pattern[str]:
    """The Penn Treebank's tokens, as far as captions need them, without the punctuation that COCO drops."""
    import regex

    letter = rf"(?:(?![{UNSPACED_SCRIPTS}])[\p{{L}}\p{{N}}\p{{M}}])"
    return regex.compile(
        rf"""
          (?:[a-z]\.){{2,}} | (?:mr|mrs|ms|dr|st|ave|rd|blvd|etc|inc|co|jr|vs)\.   # Abbreviations keep their stops.
        | can(?=not\b) | {letter}+?(?=n't\b) | n't\b | '(?:s|re|ve|ll|d|m)\b        # Clitics are split off.
        | \d+(?:[.,:]\d+)+
        | (?:o')?{letter}+(?:[-/_]{letter}+|\.\p{{L}}+)*
        | [^\s.,?!:;'"`\-\u2014\u2026\u201c\u201d]
        """,
        regex.VERBOSE,
    )


def caption_tokens(text: str) -> list[str]:
    return _token_pattern().findall(folded(text).replace("\u2019", "'"))


def _ngrams(tokens: Sequence[str]) -> Counter[_Ngram]:
    shifted = [tokens[shift:] for shift in range(_LONGEST_NGRAM)]
    return Counter(ngram for length in range(1, _LONGEST_NGRAM + 1) for ngram in zip(*shifted[:length]))


class _Vector(NamedTuple):
    weights: dict[_Ngram, float]  # TF-IDF.
    norms: list[float]  # For each length of n-gram.
    length: int  # In pairs of words, as the official code counts it.


class _Corpus:
    def __init__(self, references_by_row: Sequence[Sequence[str]]) -> None:
        self._rows = len(references_by_row)
        self._rows_with: Counter[_Ngram] = Counter()
        for references in references_by_row:
            self._rows_with.update({ngram for text in references for ngram in _ngrams(caption_tokens(text))})
        self.references = [[self.vector(text) for text in references] for references in references_by_row]

    def vector(self, text: str) -> _Vector:
        tokens = caption_tokens(text)
        weights = {}
        squares = [0.0] * _LONGEST_NGRAM
        for ngram, count in _ngrams(tokens).items():
            weights[ngram] = count * math.log(self._rows / self._rows_with.get(ngram, 1))
            squares[len(ngram) - 1] += weights[ngram] ** 2
        return _Vector(weights, norms=[math.sqrt(square) for square in squares], length=max(len(tokens) - 1, 0))


_corpus = lru_cache(maxsize=1)(_Corpus)  # All of a task's instructions have the same.


def _similarity(answer: _Vector, right: _Vector) -> float:
    """The mean cosine over the lengths of n-gram. Repeated words earn no more, and another length costs."""
    cosines = 0.0
    for ngram, weight in answer.weights.items():
        if right_weight := right.weights.get(ngram):
            order = len(ngram) - 1
            cosines += min(weight, right_weight) * right_weight / (answer.norms[order] * right.norms[order])
    length_penalty = math.exp(-((answer.length - right.length) ** 2) / (2 * _LENGTH_SIGMA**2))
    return length_penalty * cosines / _LONGEST_NGRAM


def _measure(rows: Sequence[AnsweredRow]) -> "ndarray":
    import numpy as np

    corpus = _corpus(tuple(tuple(right.text for right in row.references) for row in rows))
    scores = []
    for row, references in zip(rows, corpus.references):
        answer = corpus.vector(row.prediction.text)
        scores.append([_SCALE * fmean(_similarity(answer, right) for right in references)])
    return np.array(scores)


CIDER = Metric(
    name="cider",
    title="CIDEr",
    outputs=("text",),
    score=rouge_l,
    over_task=OverTask(measure=_measure, combine=only_statistic),
)
