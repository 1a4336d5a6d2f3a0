"""The error that users see, and the wording that its messages share."""

import reprlib
from collections.abc import Iterable
from difflib import get_close_matches

_shallow = reprlib.Repr()  # YAML aliases can make a value whose full repr would never end.
_shallow.maxlevel = 3


class UserError(Exception):
    """A fault in the input or the settings. Commands print it as one line and exit with status 1."""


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
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""


def misspelling(name: str, written: Iterable[str]) -> str:
    """The reverse of `suggestion`: a clause that names what was written in place of a missing `name`."""
    return suggestion(name, written).replace("did you mean", "is it misspelt as", 1)


def brief(value: object, limit: int = 60) -> str:
    """`repr`, short enough for a one-line message."""
    text = repr(value[:limit]) if isinstance(value, str) else _shallow.repr(value)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
