"""The pages of a Parquet column, whose places pyarrow does not tell. What they hold is left to pyarrow."""

import os
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from mi_fast.data.in_place.snappy import Blocks, independent_blocks
from mi_fast.data.in_place.stretches import SNAPPY, UNCOMPRESSED, Stretch, plain_stretch, read_stored

_CODECS = {"UNCOMPRESSED": UNCOMPRESSED, "LZ4": "lz4_raw"}  # The others have the same name in lower case.

# A page's header is a struct in Thrift's compact protocol. These are its types of field.
_STOP, _TRUE, _FALSE = 0, 1, 2
_INTEGERS = (4, 5, 6)
_BINARY = 8
_STRUCT = 12
# The numbers of the fields in parquet.thrift: of PageHeader, and of the DataPageHeaderV2 inside it.
_PLAIN_SIZE, _STORED_SIZE, _SECOND_VERSION = 2, 3, 8
_DEFINITION_BYTES, _REPETITION_BYTES, _IS_COMPRESSED = 5, 6, 7


@dataclass
class Page:
    """Bytes that are compressed together. A text file is one page."""

    path: str
    codec: str
    offset: int
    stored_size: int
    plain_size: int

    @cached_property
    def _blocks(self) -> Blocks:
        return independent_blocks(read_stored(self.path, self.offset, self.stored_size))

    def stretch(self, start: int, size: int) -> Stretch:
        """The least that must be read for `size` plain bytes from `start`."""
        if self.codec == UNCOMPRESSED or not size:
            return plain_stretch(self.offset + start, size)
        if self.codec != SNAPPY:
            return Stretch(self.codec, self.offset, self.stored_size, self.plain_size, skip=start, size=size)
        stored_starts, plain_starts = self._blocks
        first = bisect_right(plain_starts, start) - 1
        after = bisect_left(plain_starts, start + size)
        return Stretch(
            SNAPPY,
            offset=self.offset + stored_starts[first],
            stored_size=stored_starts[after] - stored_starts[first],
            plain_size=plain_starts[after] - plain_starts[first],
            skip=start - plain_starts[first],
            size=size,
        )


def plain_page(path: str, offset: int, size: int) -> Page:
    return Page(path, UNCOMPRESSED, offset, stored_size=size, plain_size=size)


def _unsigned(file: IO[bytes]) -> int:
    number = 0
    shift = 0
    while (byte := file.read(1)[0]) & 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift


def _signed(file: IO[bytes]) -> int:
    zigzag = _unsigned(file)
    return zigzag >> 1 ^ -(zigzag & 1)


def _struct(file: IO[bytes]) -> dict[int, Any]:
    """Its fields by number, without the binary ones, which are statistics."""
    fields: dict[int, Any] = {}
    number = 0
    while (head := file.read(1)[0]) != _STOP:
        step, kind = divmod(head, 16)
        number = number + step if step else _signed(file)
        if kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        elif kind in _INTEGERS:
            fields[number] = _signed(file)
        elif kind == _STRUCT:
            fields[number] = _struct(file)
        elif kind == _BINARY:
            file.seek(_unsigned(file), os.SEEK_CUR)
        else:
            raise ValueError(f"a page's header has a field of the unknown type {kind}")
    return fields


def _page_at(path: str, file: IO[bytes], codec: str) -> Page:
    header = _struct(file)
    # The second version of the format leaves a page's levels uncompressed, before its values.
    second_version = header.get(_SECOND_VERSION, {})
    levels_size = second_version.get(_DEFINITION_BYTES, 0) + second_version.get(_REPETITION_BYTES, 0)
    if not 0 <= levels_size <= header[_STORED_SIZE]:
        raise ValueError("a page's header is damaged")
    return Page(
        path,
        codec if second_version.get(_IS_COMPRESSED, True) else UNCOMPRESSED,
        offset=file.tell() + levels_size,
        stored_size=header[_STORED_SIZE] - levels_size,
        plain_size=header[_PLAIN_SIZE] - levels_size,
    )


def pages_of(path: str, chunk: Any) -> list[Page]:
    """`chunk` is pyarrow's metadata of one column in one row group. A dictionary is a page like the others."""
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    codec = _CODECS.get(chunk.compression, chunk.compression.lower())
    if codec == UNCOMPRESSED:
        return [plain_page(path, start, chunk.total_compressed_size)]
    pages = []
    with Path(path).open("rb") as file:
        file.seek(start)
        while file.tell() < start + chunk.total_compressed_size:
            page = _page_at(path, file, codec)
            pages.append(page)
            file.seek(page.offset + page.stored_size)
    return pages
