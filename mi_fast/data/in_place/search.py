"""Finds where a file holds a value that a library has read from it.

The bytes themselves are looked for, and read as they will be later. So a place that is found is right, whatever the
file's encoding, nesting or quoting.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from mi_fast.data.in_place.pages import Page, pages_of, plain_page
from mi_fast.data.in_place.stretches import Stretch, plain_stretch, read_stretch

_PROBE_BYTES = 32
_FIRST_SLACK = 1 << 10  # Values mostly follow each other closely.
_MOST_SLACK = 8 << 20

Keys = tuple[str, ...]  # Lead from a record to one of its values. Values under the same keys come in the file's order.


class Finder(Protocol):
    def find(self, keys: Keys, value: bytes, identity: str) -> Stretch | None:
        """Equal values have the same `identity`."""


def _find_in_window(window: bytes, value: bytes) -> int | None:
    probe = value[:_PROBE_BYTES]  # Python takes longer to prepare a search for a whole picture than to compare it.
    end = len(window) - len(value) + len(probe)
    at = window.find(probe, 0, end)
    while at != -1 and not window.startswith(value, at):
        at = window.find(probe, at + 1, end)
    return None if at == -1 else at


def _find_in_page(page: Page, value: bytes, start: int) -> int | None:
    slack = _FIRST_SLACK
    while start + len(value) <= page.plain_size:
        size = min(len(value) + slack, page.plain_size - start)
        window = read_stretch(page.path, page.stretch(start, size))
        if (at := _find_in_window(window, value)) is not None:
            return start + at
        start += slack + 1
        slack = min(max(4 * slack, len(value)), _MOST_SLACK)
    return None


class _Cursor:
    """Looks for each value after the one before it. `is_escaped` is for JSON as `datasets` writes it."""

    def __init__(self, pages: Sequence[Page], *, is_escaped: bool = False) -> None:
        self._pages = pages
        self._is_escaped = is_escaped
        self._page_number = 0
        self._start = 0

    def find(self, value: bytes) -> Stretch | None:
        if self._is_escaped:
            value = value.replace(b"/", b"\\/")
        for number in range(self._page_number, len(self._pages)):
            page = self._pages[number]
            at = _find_in_page(page, value, self._start if number == self._page_number else 0)
            if at is not None:
                self._page_number = number
                self._start = at + len(value)
                return page.stretch(at, len(value))
        return None


class TableFinder:
    """For a CSV or TSV file."""

    def __init__(self, path: str, size: int) -> None:
        self._page = plain_page(path, offset=0, size=size)
        self._cursors: dict[Keys, _Cursor] = {}

    def find(self, keys: Keys, value: bytes, identity: str) -> Stretch | None:
        if keys not in self._cursors:
            self._cursors[keys] = _Cursor([self._page])
        return self._cursors[keys].find(value)


class LineFinder:
    """For the text of one row, which starts at `offset`. In JSON, what is found may have escapes, such as \\/."""

    def __init__(self, text: bytes, offset: int) -> None:
        self._text = text
        self._offset = offset

    def find(self, keys: Keys, value: bytes, identity: str) -> Stretch | None:
        if (at := _find_in_window(self._text, value)) is not None:
            return plain_stretch(self._offset + at, len(value))
        offset = self._offset
        for piece in self._text.split(b'"'):  # Base64 has no quotation marks.
            if len(piece) > len(value) and _spells(piece, value):
                return plain_stretch(offset, len(piece))
            offset += len(piece) + 1
        return None


def without_escapes(piece: bytes) -> bytes:
    """Takes what stands between the quotation marks of a JSON string. Raises a ValueError for anything else."""
    return msgspec.json.decode(b'"%b"' % piece).encode() if b"\\" in piece else piece


def _spells(piece: bytes, value: bytes) -> bool:
    try:
        return without_escapes(piece) == value
    except ValueError:
        return False


class RowGroupFinder:
    """For one row group of a Parquet file. `group` is pyarrow's metadata of it."""

    def __init__(self, path: str, group: Any) -> None:
        self._path = path
        chunks = (group.column(index) for index in range(group.num_columns))
        self._chunks = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
        self._chunks.sort(key=lambda chunk: chunk.total_uncompressed_size, reverse=True)
        self._pages: dict[int, list[Page]] = {}
        self._cursors: dict[Keys, _Cursor] = {}
        self._found: dict[str, Stretch] = {}  # A column's dictionary holds a repeated value only once.

    def find(self, keys: Keys, value: bytes, identity: str) -> Stretch | None:
        stretch = self._found.get(identity)
        if stretch is None and keys in self._cursors:
            stretch = self._cursors[keys].find(value)
        if stretch is None:
            stretch = self._find_anywhere(keys, value)
        if stretch is not None:
            self._found[identity] = stretch
        return stretch

    def _find_anywhere(self, keys: Keys, value: bytes) -> Stretch | None:
        """The largest column is tried first, as it is most likely that of the pictures."""
        for index, chunk in enumerate(self._chunks):
            if index not in self._pages:
                self._pages[index] = pages_of(self._path, chunk)
            for is_escaped in (False, True):
                cursor = _Cursor(self._pages[index], is_escaped=is_escaped)
                if stretch := cursor.find(value):
                    self._cursors[keys] = cursor
                    return stretch
        return None
