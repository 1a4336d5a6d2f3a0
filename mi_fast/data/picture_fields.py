"""Notices a picture in a record that the model would never see."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from mi_fast.data.picture_forms import REFERENCE_MARK, is_picture_text
from mi_fast.data.row_settings import columns_flag
from mi_fast.runtime.errors import UserError, brief

MAX_PATH_CHARS = 4096
_MAX_DEPTH = 4  # How far into a field's lists and objects a picture is looked for.
_MAX_ITEMS = 16
_MAX_KEY_CHARS = 40
_URL = re.compile(r"[a-z][a-z0-9+.-]+://|https?:/", re.IGNORECASE)  # pathlib drops one of the two slashes.
_PRINTED_BYTES = ("b'\\xff\\xd8", "b'\\x89PNG", "{'bytes': b")  # What pandas writes into a CSV file.
_PICTURE_NAME = re.compile(
    r"\S\.(jpe?g|jfif|jp2|jxl|png|webp|gif|bmp|tiff?|avif|hei[cf]|p[bgp]m|dcm|dng|svg)([?#]\S*)?\s*$", re.IGNORECASE
)
_PICTURE_KEY = re.compile(
    r"""
    ((input|source|query|decoded|raw)[\W_]*)?
    (image|img|photo|picture|pic|screenshot|thumbnail|jpe?g|png)s?
    ([\W_]*(path|file|name|url|uri|link|src|bytes|data|base64|b64|\d)s?)*
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def is_picture_name(name: str) -> bool:
    return _PICTURE_NAME.search(name[-MAX_PATH_CHARS:]) is not None


def is_printed_picture(value: object) -> bool:
    return isinstance(value, str) and value.startswith(_PRINTED_BYTES)


def _is_picture_itself(value: object) -> bool:
    if isinstance(value, str):
        return is_picture_text(value) or is_printed_picture(value) or REFERENCE_MARK in value
    if isinstance(value, Mapping):
        return bool(value.get("bytes")) or (len(value) == 1 and _is_picture_itself(value.get("image")))
    return isinstance(value, bytes | bytearray)


def _holds_a_picture(value: object, depth: int = 0) -> bool:
    if _is_picture_itself(value):
        return True
    if isinstance(value, str | os.PathLike):
        return is_picture_name(str(value))
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        return any(_holds_a_picture(item, depth + 1) for item in value[:_MAX_ITEMS])
    return False


@lru_cache(maxsize=1024)
def _is_picture_key(key: str) -> bool:
    return len(key) < _MAX_KEY_CHARS and _PICTURE_KEY.fullmatch(key) is not None


def _is_dropped(key: str, value: object, *, fills_a_slot: bool) -> bool:
    if fills_a_slot:
        # The model would be shown the file's name. {"image": path} is a picture on purpose.
        return _is_picture_key(key) and isinstance(value, str) and _holds_a_picture(value)
    if _holds_a_picture(value):
        return True
    return _is_picture_key(key) and value not in ("", [], True, False)


def check_no_picture_is_dropped(record: Mapping[str, Any], unused: Sequence[str], slots: Sequence[str]) -> None:
    """For a row without `image`, which the model answers without seeing any picture."""
    for key in (*unused, *slots):
        value = record[key]
        if not _is_dropped(key, value, fills_a_slot=key not in unused):
            continue
        if _is_picture_itself(value):
            cause = f"holds the picture itself; say so with {columns_flag('image', key)}"
        elif isinstance(value, str) and is_url(value):
            cause = "is a picture's URL, and nothing is fetched; download it, and give its path as `image`"
        else:
            cause = f"names a picture; say so with {columns_flag('image', key)}, or remove it if the row needs none"
        raise UserError(f"the row has no `image`, but {brief(key)} {cause}")
