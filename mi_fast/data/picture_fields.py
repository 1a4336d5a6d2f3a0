"""Notices a picture in a record that the model would never see."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from mi_fast.runtime.errors import UserError, brief

EMBEDDED_PICTURE = "holds the picture itself, which is not read; save each picture as a file, and give its path"

MAX_PATH_CHARS = 4096
_MAX_DEPTH = 4  # How far into a field's lists and objects a picture is looked for.
_MAX_ITEMS = 16
_MAX_KEY_CHARS = 40
_URL = re.compile(r"[a-z][a-z0-9+.-]+://|https?:/", re.IGNORECASE)  # pathlib drops one of the two slashes.
# JPEG, PNG, GIF, WebP, TIFF and BMP, or a file that is boxed as HEIC and AVIF are.
_BASE64_PICTURE = re.compile(r"(/9j/|iVBORw0KGgo|R0lGOD|UklGR|SUkqA|TU0AK|Qk[0-3]|AAAA..Z0eXB)[\w+/=\s-]{40}", re.ASCII)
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


def is_embedded_picture(value: object) -> bool:
    if isinstance(value, str):
        return value.startswith(("data:image/", *_PRINTED_BYTES)) or _BASE64_PICTURE.match(value) is not None
    if isinstance(value, Mapping):
        return bool(value.get("bytes"))  # As Hugging Face stores pictures.
    return isinstance(value, bytes | bytearray) or hasattr(value, "getpixel")


def _holds_a_picture(value: object, depth: int = 0) -> bool:
    if is_embedded_picture(value):
        return True
    if isinstance(value, str | os.PathLike):
        return _PICTURE_NAME.search(str(value)[-MAX_PATH_CHARS:]) is not None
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
        if is_embedded_picture(value):
            cause = f"{EMBEDDED_PICTURE} as `image`"
        elif isinstance(value, str) and is_url(value):
            cause = "is a picture's URL, and nothing is fetched; download it, and give its path as `image`"
        else:
            cause = "names a picture; call that field `image`, or remove it if the row needs no picture"
        raise UserError(f"the row has no `image`, but {brief(key)} {cause}")
