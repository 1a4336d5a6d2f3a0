"""Tells a picture itself from a path, in the forms that data holds one: bytes, base64 and `data:` URIs."""

import re
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

import pybase64

from mi_fast.runtime.errors import UserError

PICTURE_KEYS = ("image", "images")  # Of a record. The second is a conversation's.
REFERENCE_MARK = "#picture:"  # Follows the path of a file of rows, in a reference to a picture inside it.

# JPEG, PNG, GIF, WebP, TIFF and BMP, or a file that is boxed as HEIC and AVIF are.
_PICTURE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0|....ftyp", re.DOTALL)
_BASE64_PICTURE = re.compile(
    r"([/_]9j[/_]|iVBORw0KGgo|R0lGOD|UklGR|SUkqA|TU0AK|Qk[0-3]|AAAA..Z0eXB)[\w+/=\s-]{40}", re.ASCII
)
_DATA_URI = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(;[^,;]{1,100}){0,4},")
_SUFFIX_CHARS = 6
_MEDIA_TYPES = {b"\xff\xd8": "image/jpeg", b"\x89P": "image/png", b"GI": "image/gif", b"RI": "image/webp"}


def starts_as_a_picture(data: bytes) -> bool:
    return _PICTURE_START.match(data) is not None


def is_picture_text(text: str) -> bool:
    """Whether it is a `data:` URI, or a picture in base64."""
    if text.startswith("data:"):
        return _DATA_URI.match(text) is not None
    return _BASE64_PICTURE.match(text) is not None and "." not in text[-_SUFFIX_CHARS:]


def _from_base64(text: bytes) -> bytes:
    """OFA's files use both alphabets. Line breaks and padding make no difference."""
    alphabet = b"-_" if b"-" in text or b"_" in text else None
    try:
        return pybase64.b64decode(text, alphabet, validate=True)
    except ValueError:
        text = b"".join(text.split()).rstrip(b"=")
    try:
        return pybase64.b64decode(text + b"=" * (-len(text) % 4), alphabet, validate=True)
    except ValueError:
        raise ValueError("its base64 is damaged") from None


def from_picture_text(text: bytes) -> bytes:
    """Takes what `is_picture_text` accepts. Raises a ValueError if it is damaged."""
    if not text.startswith(b"data:"):
        return _from_base64(text)
    head, _, content = text.partition(b",")
    if b"%" in content:
        content = unquote_to_bytes(content)
    return _from_base64(content) if head.endswith(b";base64") else content


def data_uri(data: bytes) -> str:
    media_type = _MEDIA_TYPES.get(data[:2], "application/octet-stream")
    return f"data:{media_type};base64,{pybase64.b64encode_as_string(data)}"


def is_hugging_face_picture(value: object) -> bool:
    return isinstance(value, Mapping) and "bytes" in value and value.keys() <= {"bytes", "path"}


def unwrapped(written: object) -> object:
    """A row's `image` without the list of one, or Hugging Face's {"bytes", "path"}, around it."""
    if isinstance(written, list | tuple) and len(written) > 1 and not isinstance(written[0], int | float | list):
        raise UserError(f"image: the row has {len(written):,} pictures, and a model takes one")
    if isinstance(written, list | tuple) and len(written) == 1:
        (written,) = written
    if isinstance(written, Mapping) and is_hugging_face_picture(written):
        return written["bytes"] or written.get("path")
    return written
