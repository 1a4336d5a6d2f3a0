"""A text as sentences, and as words that know their sentence and clause."""

import re
from typing import NamedTuple

from mi_fast.metrics.text import DIGITS, normalised

# Looking back only after a mark has been found is several times faster than doing so at every character.
_NO_ABBREVIATION = r"(?<!\bMr\.)(?<!\bMs\.)(?<!\bMrs\.)(?<!\bDr\.)(?<!\bSt\.)(?<!\bvs\.)"
_SENTENCE_END = re.compile(rf"[.!?]{_NO_ABBREVIATION}[\"'”’)*_]{{0,4}}(?=\s)|[\n。！？]")
_CLAUSE_END = re.compile(r"(?<!\d)[,:/]|[,:/](?!\d)|[;()\[\]{}<>|=&—，、；：…]|\s[-–]\s|--|\.\.")
_JOINED = re.compile(r"(?<=[^\W\d_])[-_](?=[^\W\d_])")  # "not_sure" and "non-toxic" are two words each.
_ASKS = re.compile(r"[?？][\"'”’)*_]*$")


class Word(NamedTuple):
    text: str  # Normalised, so "Isn't" is "isnt", and "two" is "2".
    sentence: int
    clause: int  # Counted through the whole text.
    is_in_question: bool


def sentence_ends(text: str) -> list[int]:
    """Where each sentence ends. A line break ends one too."""
    ends = []
    start = 0
    for end in [*(found.end() for found in _SENTENCE_END.finditer(text)), len(text)]:
        if text[start:end].strip():
            ends.append(end)
        start = end
    return ends


def sentences(text: str) -> list[str]:
    ends = sentence_ends(text)
    return [text[start:end].strip() for start, end in zip([0, *ends], ends)]


def words(text: str) -> list[Word]:
    found = []
    clause_number = 0
    for sentence_number, sentence in enumerate(sentences(text)):
        is_question = _ASKS.search(sentence) is not None
        for clause in _CLAUSE_END.split(sentence):
            clause_number += 1
            for word in normalised(_JOINED.sub(" ", clause)).split():
                found.append(Word(DIGITS.get(word, word), sentence_number, clause_number, is_question))
    return found
