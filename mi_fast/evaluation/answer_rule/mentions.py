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
    is_recited: bool  # "The options are cat and dog."
    is_asserted: bool  # It is under no negation, condition or question, however distant.
    is_alternative: bool  # It stands next to "or".
    is_in_doubt: bool  # Its sentence asks or wavers, or it can be nothing but an answer.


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
    worded = [words(option.text) for option in options]
    for position, own in enumerate(worded):
        if spelling := tuple(word.text for word in own):
            positions[spelling] = None if spelling in positions else position
    # Of "yes, it is so" and "no, it is not so", the first word is enough.
    first_clauses = [tuple(word.text for word in own if word.clause == own[0].clause) for own in worded]
    if sorted(first_clauses) == [("no",), ("yes",)]:
        positions |= {spelling: position for position, spelling in enumerate(first_clauses)}
    for spelling in positions:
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

    def _is_of_a_list(self, index: int) -> bool:
        return self._is_filler(index) or index in self._in_option or self._texts[index] in ("or", "are")

    def _is_recited(self, span: _Span) -> bool:
        """The list may have a line for each option, but no sentence of its own, such as "It is a cat"."""
        if any(self._texts[index] in vocabulary.SUBJECTS for index in takewhile(self._is_filler, self._before(span))):
            return False
        nearest = next(dropwhile(self._is_of_a_list, self._before(span)), None)
        if nearest is None or self._texts[nearest] not in vocabulary.RECITALS:
            return False
        return nearest == 0 or self._ends_clause(nearest - 1) or self._texts[nearest - 1] in vocabulary.BEFORE_RECITALS

    def _is_denied_before(self, span: _Span) -> bool:
        """Also as an item of a list: "not a cat, dog or bird"."""
        nearest = next(dropwhile(self._is_of_a_list, self._before_in_sentence(span)), None)
        return nearest is not None and self._negates(nearest) and self._is_supposed[span.start]

    def _negation_after(self, span: _Span) -> int | None:
        """Where the negation is in "Cat is wrong", "Cat doesn't fit" or "Cat: no"."""
        after = [word.text for word in self._after_in_sentence(span)]
        if len(after) == 1 and span.end not in self._in_option:
            return span.end if after[0] in vocabulary.NEGATIONS else None
        if not after or self._ends_clause(span.end - 1) or self._texts[span.start : span.end + 1] == ("no", "it"):
            return None
        if after[0] not in vocabulary.AUXILIARIES and after[0] not in vocabulary.NEGATED_VERBS:
            return None
        verdict = enumerate(after[:_WORDS_OF_A_VERDICT], start=span.end)
        return next((index for index, word in verdict if word in vocabulary.NEGATIONS), None)

    def _rules_out(self, negation: int) -> bool:
        if self._ends_clause(negation):
            return True
        following = self._texts[negation + 1]
        return following in vocabulary.VERDICTS or following in vocabulary.TURNS

    def _mention(self, span: _Span) -> Mention:
        first = self._words[span.start]
        negation_after = self._negation_after(span)
        is_truth_value = span.end == span.start + 1 and first.text in vocabulary.TRUTH_VALUES
        previous = next(dropwhile(self._is_filler, self._before_in_sentence(span)), None)
        follows_or = previous is not None and self._texts[previous] == "or"
        return Mention(
            option=span.option,
            sentence=first.sentence,
            is_announced=self._is_announced(span),
            is_alone=previous is None and self._ends_clause(span.end - 1),
            is_denied=self._is_denied_before(span) or (negation_after is not None and self._rules_out(negation_after)),
            is_recited=self._is_recited(span),
            is_asserted=negation_after is None and not (first.is_in_question or self._is_supposed[span.start]),
            is_alternative=follows_or or self._texts[span.end : span.end + 1] == ("or",),
            is_in_doubt=is_truth_value or first.sentence in self._doubting,
        )

    def mentions(self) -> list[Mention]:
        return [self._mention(span) for span in self._spans]


def find_mentions(text: str, options: tuple[Value, ...]) -> list[Mention]:
    """In the order of the text."""
    return _Reading(words(text), options).mentions()
