"""The error that users see, and the wording that its messages share."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MAX_WORD_CHARS = 300  # Longer than any path that a person would read.
_MAX_MESSAGE_CHARS = 2000
_LONG_WORD = re.compile(rf"\S{{{_MAX_WORD_CHARS + 1},}}")
# Control codes but the newline, marks that reverse the direction of text, and halves of characters.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_shallow = reprlib.Repr()  # YAML aliases can make a value whose full repr would never end.
_shallow.maxlevel = 3


def printable(text: str) -> str:
    """Spells out the characters that a terminal would obey, such as escape codes."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _without_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = (limit - len("...")) // 2
    return f"{text[:kept]}...{text[-kept:]}"


def readable(message: str) -> str:
    """A message that is safe and short enough to show, whatever input it quotes."""
    message = _LONG_WORD.sub(lambda word: _without_middle(word[0], _MAX_WORD_CHARS), printable(message))
    return _without_middle(message, _MAX_MESSAGE_CHARS)


class UserError(Exception):
    """A fault in the input or the settings. Commands print it as one line and exit with status 1."""

    def __init__(self, message: object) -> None:
        super().__init__(readable(str(message)))


class UnusableRow(UserError):
    """A row whose picture cannot be read or does not hold its box. Training skips it; everything else stops."""


class located:
    """Puts `place`, such as `rows.jsonl:12`, before the message of a UserError raised inside.

    A class, since it is entered for every row, and a generator costs several times as much.
    """

    def __init__(self, place: object) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UserError):
            raise type(error)(f"{self._place}: {error}") from None


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """A clause that names the closest known spelling, or nothing."""
    spellings = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name.lower()[:200], spellings, n=1, cutoff=cutoff)
    return f"; did you mean {brief(spellings[close[0]])}?" if close else ""


def misspelling(name: str, written: Iterable[str]) -> str:
    """The reverse of `suggestion`: a clause that names what was written in place of a missing `name`."""
    return suggestion(name, written).replace("did you mean", "is it misspelt as", 1)


def brief(value: object, limit: int = 60) -> str:
    """`repr`, short enough for a one-line message."""
    text = repr(value[:limit]) if isinstance(value, str) else _shallow.repr(value)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def brief_list(values: Iterable[object], most: int = 8) -> str:
    """The first few values, and how many more there are."""
    values = list(values)
    shown = ", ".join(brief(value, 40) for value in values[:most])
    return f"{shown} and {len(values) - most:,} more" if len(values) > most else shown


def first_few(names: Sequence[str], most: int) -> str:
    """Like `brief_list`, for names that need neither quotes nor cutting."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
