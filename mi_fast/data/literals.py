"""Lists and objects inside text, as JSON writes them or as Python and NumPy print them."""

import ast
import json
import re
import warnings
from typing import Any

import msgspec

_MAX_PRINTED_CHARS = 1 << 20
_json_decoder = msgspec.json.Decoder()
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_TOKEN = re.compile(
    r"""
      (?P<space>\s+)
    | (?P<wrapper>(?:(?:np|numpy)\.\w+|array|list)(?=\() | ,\s*dtype=[\w'<>|]+)  # np.float64(1.0), array([1])
    | (?P<missing>nan\b)
    | (?P<value>
          '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+"
        | [-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?
        | (?:True|False|None)\b
      )
    | (?P<opener>[\[({])
    | (?P<closer>[\])}])
    | (?P<separator>[,:])
    """,
    re.VERBOSE | re.DOTALL,
)


def _as_python(text: str) -> str:
    """NumPy puts spaces between items. Python would join such strings into one, so each gap gets its comma."""
    pieces = []
    position = 0
    is_after_item = False
    is_after_space = False
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            raise ValueError("not a literal")
        position = token.end()
        kind = token.lastgroup
        if kind == "wrapper":
            continue
        if kind == "space":
            is_after_space = True
            continue
        if is_after_item and kind in ("value", "missing", "opener"):
            if not is_after_space:
                raise ValueError("two items touch")
            pieces.append(",")
        pieces.append("None" if kind == "missing" else token[0])
        is_after_item = kind in ("value", "missing", "closer")
        is_after_space = False
    return "".join(pieces)


def _printed(text: str) -> Any:
    if len(text) > _MAX_PRINTED_CHARS:
        raise ValueError("too long")
    with warnings.catch_warnings(action="ignore"):  # Of unknown escapes, as in 'img\photo.jpg'.
        return ast.literal_eval(_as_python(text))


def parse_literal(text: str) -> list | dict | None:
    """None unless the whole text is one list, tuple or object. Tuples come back as lists."""
    text = text.strip()
    if not text or _CLOSERS.get(text[0]) != text[-1]:
        return None
    try:
        return _json_decoder.decode(text)  # By far the commonest, and several times faster than what follows.
    except (ValueError, RecursionError):
        pass
    for parse in (json.loads, _printed):
        try:
            # The round trip turns tuples into lists, and fails on sets and on halves of characters.
            value = json.loads(json.dumps(parse(text), ensure_ascii=False).encode())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, list | dict) else None
    return None
