"""Where a text names options, and what it says of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import dropwhile, islice, takewhile
from typing import NamedTuple

from mi_fast.evaluation.answer_rule import vocabulary
from mi_fast.evaluation.answer_rule.words import Word, words
from mi_fast.schema.values import Value

_MOST_WORDS_LOOKED_AT = 32  # On each side of a mention, so that the time stays linear in any text.
_WORDS_OF_A_VERDICT = 3  # "Cat would be wrong."


@dataclass(frozen=True, kw_only=True)
class Mention:
    option: int | None  # Its position. None if several options have these words.
    sentence: int
    is_announced: bool  # "The answer is cat."
    is_alone: bool  # It opens its sentence and fills its clause: "Cat, since it has whiskers."
    is_denied: bool  # "It is not a cat."
    is_asserted: bool  # It is under no negation, condition or question, however distant.
    is_alternative: bool  # It stands next to "or".
    is_in_doubt: bool  # Its sentence asks or wavers.


class _Spellings(NamedTuple):
    options: dict[tuple[str, ...], int | None]
    lengths: dict[str, list[int]]  # By first word, longest first.


class _Span(NamedTuple):
    start: int
    end: int
    option: int | None


@lru_cache(maxsize=64)  # Rows often share their options.
def _spellings(options: tuple[Value, ...]) -> _Spellings:
    positions: dict[tuple[str, ...], int | None] = {}
    lengths: dict[str, set[int]] = {}
    for position, option in enumerate(options):
        if spelling := tuple(word.text for word in words(option.text)):
            positions[spelling] = None if spelling in positions else position
            lengths.setdefault(spelling[0], set()).add(len(spelling))
    return _Spellings(positions, {first: sorted(own, reverse=True) for first, own in lengths.items()})


class _Reading:
    """One text, read against one row's options."""

    def __init__(self, text: Sequence[Word], options: tuple[Value, ...]) -> None:
        self._words = text
        self._texts = tuple(word.text for word in text)
        self._spellings = _spellings(options)
        self._spans = list(self._find_spans())
        self._in_option = {index for span in self._spans for index in range(span.start, span.end)}
        self._is_supposed = list(self._under_negation_or_condition())
        self._doubting = {
            word.sentence
            for index, word in enumerate(text)
            if word.is_in_question or (word.text in vocabulary.DOUBTS and index not in self._in_option)
        }

    def _ends_clause(self, index: int) -> bool:
        return index + 1 == len(self._words) or self._words[index + 1].clause != self._words[index].clause

    def _is_everyday_use(self, index: int) -> bool:
        if self._texts[index] not in vocabulary.EVERYDAY_WORDS:
            return False
        if self._texts[max(index - 2, 0) : index] in vocabulary.EXISTENCE:
            return True
        if self._ends_clause(index):
            return False
        following = self._texts[index + 1]
        return following not in vocabulary.FOLLOWERS and (following,) not in self._spellings.options

    def _longest_at(self, start: int) -> _Span | None:
        for length in self._spellings.lengths.get(self._texts[start], ()):
            spelling = self._texts[start : start + length]
            if spelling in self._spellings.options and not (len(spelling) == 1 and self._is_everyday_use(start)):
                return _Span(start, start + len(spelling), self._spellings.options[spelling])
        return None

    def _find_spans(self) -> Iterator[_Span]:
        """The longest option wins, so "dark red" does not also name "red"."""
        start = 0
        while start < len(self._texts):
            span = self._longest_at(start)
            if span:
                yield span
            start = span.end if span else start + 1

    def _negates(self, index: int) -> bool:
        word = self._texts[index]
        if index in self._in_option or (word == "no" and self._ends_clause(index)):
            return False
        return word in vocabulary.NEGATIONS or self._texts[index - 1 : index + 1] in vocabulary.TWO_WORD_NEGATIONS

    def _under_negation_or_condition(self) -> Iterator[bool]:
        is_under = False
        for index, word in enumerate(self._words):
            starts_sentence = index == 0 or word.sentence != self._words[index - 1].sentence
            has_new_subject = word.text in vocabulary.SUBJECTS and self._ends_clause(index - 1)
            if starts_sentence or has_new_subject or word.text in vocabulary.TURNS:
                is_under = False
            yield is_under
            if self._negates(index) or word.text in vocabulary.CONDITIONS:
                is_under = True

    def _before(self, span: _Span) -> Iterator[int]:
        """Nearest first."""
        return islice(reversed(range(span.start)), _MOST_WORDS_LOOKED_AT)

    def _before_in_sentence(self, span: _Span) -> Iterator[int]:
        sentence = self._words[span.start].sentence
        return takewhile(lambda index: self._words[index].sentence == sentence, self._before(span))

    def _after_in_sentence(self, span: _Span) -> list[Word]:
        sentence = self._words[span.end - 1].sentence
        return [word for word in self._words[span.end : span.end + _MOST_WORDS_LOOKED_AT] if word.sentence == sentence]

    def _is_filler(self, index: int) -> bool:
        return self._texts[index] in vocabulary.FILLERS and index not in self._in_option

    def _is_announced(self, span: _Span) -> bool:
        nearest = next(dropwhile(self._is_filler, self._before(span)), None)
        return nearest is not None and self._texts[nearest] in vocabulary.ANNOUNCERS

    def _is_denied_before(self, span: _Span) -> bool:
        """Also as an item of a list: "not a cat, dog or bird"."""

        def is_of_the_list(index: int) -> bool:
            return self._is_filler(index) or index in self._in_option or self._texts[index] == "or"

        nearest = next(dropwhile(is_of_the_list, self._before_in_sentence(span)), None)
        return nearest is not None and self._negates(nearest) and self._is_supposed[span.start]

    def _is_denied_after(self, span: _Span) -> bool:
        """As in "Cat is wrong", "Cat doesn't fit" or "Cat: no"."""
        after = [word.text for word in self._after_in_sentence(span)]
        if len(after) == 1 and span.end not in self._in_option:
            return after[0] in vocabulary.NEGATIONS
        if not after or self._ends_clause(span.end - 1):
            return False
        is_subject = after[0] in vocabulary.AUXILIARIES or after[0] in vocabulary.NEGATED_VERBS
        return is_subject and not vocabulary.NEGATIONS.isdisjoint(after[:_WORDS_OF_A_VERDICT])

    def _mention(self, span: _Span) -> Mention:
        first = self._words[span.start]
        is_denied = self._is_denied_before(span) or self._is_denied_after(span)
        previous = next(dropwhile(self._is_filler, self._before_in_sentence(span)), None)
        follows_or = previous is not None and self._texts[previous] == "or"
        return Mention(
            option=span.option,
            sentence=first.sentence,
            is_announced=self._is_announced(span),
            is_alone=previous is None and self._ends_clause(span.end - 1),
            is_denied=is_denied,
            is_asserted=not (is_denied or first.is_in_question or self._is_supposed[span.start]),
            is_alternative=follows_or or self._texts[span.end : span.end + 1] == ("or",),
            is_in_doubt=first.sentence in self._doubting,
        )

    def mentions(self) -> list[Mention]:
        return [self._mention(span) for span in self._spans]


def find_mentions(text: str, options: tuple[Value, ...]) -> list[Mention]:
    """In the order of the text."""
    return _Reading(words(text), options).mentions()
