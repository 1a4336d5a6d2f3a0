"""The forms in which metrics compare text."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
DIGITS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS)}

# Full-width ASCII, as East Asian keyboards type it, and the other spellings of a minus and an apostrophe.
# NFKC would do much the same, but it also turns 10² into 102.
_FULL_WIDTH_OFFSET = 0xFEE0
_PLAIN_FORMS = {code + _FULL_WIDTH_OFFSET: code for code in range(ord("!"), ord("~") + 1)}
_PLAIN_FORMS |= str.maketrans("\u2212\u2010\u2011\u2012\u2013\u00b4", "-----'")

_NUMBER = re.compile(r"(?:\d|(?<![\w.])\.(?=\d))(?:[.,]?\d)*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL = re.compile(r"\d*\.\d+")


def folded(text: str) -> str:
    """Without differences of letter case, of character width, or in how accents are encoded."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFD", text.translate(_PLAIN_FORMS))
    return unicodedata.normalize("NFC", decomposed.casefold())


def _plain_number(found: re.Match[str]) -> str:
    """1,000 is 1000, 2.50 is 2.5 and .5 is 0.5. Leading zeros stay, as do 1,5 and 1.2.0."""
    number = found[0]
    if _THOUSANDS.fullmatch(number):
        number = number.replace(",", "")
    if not _DECIMAL.fullmatch(number):
        return number
    whole, fraction = number.split(".")
    return f"{whole or 0}.{fraction}".rstrip("0").removesuffix(".")


@cache
def _marks() -> Any:
    import regex  # `re` has no Unicode categories. Imported late, since every command imports the registry.

    return regex.compile(
        r"""
        (?P<meaningful>
            (?<=\d) \p{P}+ (?=\d)                # Inside a number: 1.5, 1/2, 12:30, 3-4.
          | (?<!\w) - (?=\p{Sc}?\d)              # A minus sign.
          | (?<=(?<![\w*-])\w{1,2}) [-*] (?![\w*-])  # A grade or a blood group: B-, A*.
          | (?<=\w) \#                           # C#.
          | %
        )
        | \p{P} | `
        | (?<![\w+]) \+ (?=\d)                   # A plus sign changes no number.
        | \p{Cf} | \ufe0f                        # Invisible.
        """,
        regex.VERBOSE,
    )


@lru_cache(maxsize=1 << 14)  # Options recur, and each of a row's answers is compared with all the others.
def normalised(text: str) -> str:
    """Folded, with single spaces and plain numbers. Punctuation goes unless it carries meaning; symbols stay."""
    text = folded(text)
    if not text.replace(" ", "").isalpha():  # Most answers are words alone.
        text = _NUMBER.sub(_plain_number, text)
        text = _marks().sub(lambda found: found["meaningful"] or "", text)
    return " ".join(text.split())
