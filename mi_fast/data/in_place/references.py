"""Puts a reference in place of each picture that a record holds."""

from typing import Any

from mi_fast.data.image_sources.embedded import EmbeddedPicture, identity_of, reference
from mi_fast.data.in_place.search import Finder, Keys
from mi_fast.data.picture_forms import (
    PICTURE_KEYS,
    from_picture_text,
    is_hugging_face_picture,
    is_picture_text,
    starts_as_a_picture,
)
from mi_fast.runtime.errors import UserError
from mi_fast.schema.rows import Record

# Text under one of these keys is a picture or a path. The last three are inside the turns of conversations.
_KEYS_OF_PICTURES = frozenset((*PICTURE_KEYS, "bytes", "image_url", "url"))
_SHORTEST_PICTURE_TEXT = 24


class Referrer:
    """For one row of the file at `path`, which is absolute. Without a `finder`, the file cannot be read in place."""

    def __init__(self, path: str, number: int, finder: Finder | None) -> None:
        self._path = path
        self._number = number
        self._finder = finder
        self.picture_bytes = 0  # As the file stores them.

    def with_references(self, record: Record) -> Record:
        """Changes the record. A picture in a field or an answer becomes {"image": reference}."""
        for key, value in record.items():
            if value is None or (type(value) is str and len(value) < _SHORTEST_PICTURE_TEXT):  # Nearly all end here.
                continue
            if key in PICTURE_KEYS:
                if key == "image" and isinstance(value, list) and len(value) == 1:
                    (value,) = value
                record[key] = self._walked(value, (key,), is_picture=True)
            elif isinstance(value, str):
                record[key] = self._as_codes(self._text(value, (key,), is_picture=False))
            else:
                record[key] = self._field(value, key)
        return record

    def _field(self, value: Any, key: str) -> Any:
        is_picture = is_hugging_face_picture(value)
        walked = self._walked(value, (key,), is_picture=False)
        if is_picture and isinstance(walked, str):
            return {"image": walked}
        if isinstance(walked, list) and self.picture_bytes:
            return [self._as_codes(item) for item in walked]
        return self._as_codes(walked)

    @staticmethod
    def _as_codes(value: Any) -> Any:
        return {"image": value} if EmbeddedPicture.accepts(value) else value

    def _walked(self, value: Any, keys: Keys, *, is_picture: bool) -> Any:
        """`is_picture` says that the value stands where only a picture can, so that it counts even if it is damaged."""
        if isinstance(value, bytes):
            is_picture = is_picture or starts_as_a_picture(value)
            return self._reference(value, keys, identity_of(value), is_text=False) if is_picture else value
        if isinstance(value, str):
            return self._text(value, keys, is_picture=True) if is_picture else value
        if isinstance(value, list) and value and (is_picture or isinstance(value[-1], bytes | dict | list)):
            return [self._walked(item, keys, is_picture=is_picture) for item in value]
        if not isinstance(value, dict):
            return value
        if is_hugging_face_picture(value):
            return self._walked(value["bytes"], keys, is_picture=True) if value["bytes"] else value.get("path")
        return {
            key: self._walked(item, (*keys, key), is_picture=key in _KEYS_OF_PICTURES) for key, item in value.items()
        }

    def _text(self, text: str, keys: Keys, *, is_picture: bool) -> str:
        if not is_picture_text(text):
            return text
        stored = text.encode()
        try:
            data = from_picture_text(stored)
        except ValueError:  # Reading it will say so, as it does for a damaged file.
            identity = identity_of(stored, is_readable=False)
            return self._reference(stored, keys, identity, is_text=True) if is_picture else text
        if not is_picture and not starts_as_a_picture(data):
            return text
        return self._reference(stored, keys, identity_of(data), is_text=True)

    def _reference(self, stored: bytes, keys: Keys, identity: str, *, is_text: bool) -> str:
        place = f"{self._path}:{self._number}"
        if self._finder is None:
            raise UserError(f"{place}: pictures inside a gzip file cannot be read out of order; unpack it with gunzip")
        # The stored bytes of one picture differ between its forms.
        stretch = self._finder.find(keys, stored, f"{identity}{len(stored)}")
        if stretch is None:
            raise UserError(
                f"{place}: the file does not store the picture under {keys[0]!r} in one piece, so it cannot be read in "
                "place; write the file again with the default settings of `datasets`, pandas or pyarrow"
            )
        self.picture_bytes += max(len(stored), 1)
        return reference(self._path, self._number, stretch, identity, is_text=is_text)
