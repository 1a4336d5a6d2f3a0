"""A stretch of bytes inside a file that may be compressed in parts, and how to read it without the rest."""

import os
import threading
from collections import OrderedDict
from typing import NamedTuple

from mi_fast.runtime.console import say

UNCOMPRESSED = "none"
SNAPPY = "snappy"

_MOST_KEPT_BYTES = 256 << 20
_SLOW_PAGE_BYTES = 4 << 20  # Unpacking more takes about as long as decoding a photo.


class Stretch(NamedTuple):
    """The file's `stored_size` bytes at `offset` unpack to `plain_size` bytes. Of those, `size` follow `skip`."""

    codec: str  # As pyarrow names it.
    offset: int
    stored_size: int
    plain_size: int
    skip: int
    size: int


def plain_stretch(offset: int, size: int) -> Stretch:
    return Stretch(UNCOMPRESSED, offset, stored_size=size, plain_size=size, skip=0, size=size)


def read_stored(path: str, offset: int, size: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)  # None is kept open, since there can be more files than descriptors.
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


def _varint(number: int) -> bytes:
    """Seven bits a byte, lowest first. The eighth says that more follow."""
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _unpacked(path: str, stretch: Stretch) -> memoryview:
    import pyarrow

    stored = read_stored(path, stretch.offset, stretch.stored_size)
    if stretch.codec == SNAPPY:
        stored = _varint(stretch.plain_size) + stored  # Whole blocks are a stream once their length comes first.
    return memoryview(pyarrow.decompress(stored, stretch.plain_size, stretch.codec))


class _KeptPages:
    """The pages last unpacked, for codecs that can start only at a page's beginning."""

    def __init__(self) -> None:
        self._pages: OrderedDict[tuple[str, int, int], memoryview] = OrderedDict()
        self._kept_bytes = 0
        self._slow_ones: dict[tuple[str, int, int], int] = {}  # How often each large page was unpacked.
        self._has_spoken = False
        self._lock = threading.Lock()
        self._slow_lock = threading.Lock()

    def get(self, path: str, stretch: Stretch) -> memoryview:
        key = path, os.stat(path).st_mtime_ns, stretch.offset  # noqa: PTH116 (hot path)
        if stretch.plain_size < _SLOW_PAGE_BYTES:
            return self._find(key) or self._keep(key, _unpacked(path, stretch))
        with self._slow_lock:  # One at a time, or each thread would hold a large page of its own.
            if page := self._find(key):
                return page
            self._notice_if_slow(key, stretch)
            return self._keep(key, _unpacked(path, stretch))

    def _find(self, key: tuple[str, int, int]) -> memoryview | None:
        with self._lock:
            if key in self._pages:
                self._pages.move_to_end(key)
            return self._pages.get(key)

    def _keep(self, key: tuple[str, int, int], page: memoryview) -> memoryview:
        with self._lock:
            if key not in self._pages:
                self._pages[key] = page
                self._kept_bytes += len(page)
            while self._kept_bytes > _MOST_KEPT_BYTES and len(self._pages) > 1:
                _, oldest = self._pages.popitem(last=False)
                self._kept_bytes -= len(oldest)
        return page

    def _notice_if_slow(self, key: tuple[str, int, int], stretch: Stretch) -> None:
        """Reading in order unpacks a page twice: once to find its pictures, and once to use them."""
        self._slow_ones[key] = self._slow_ones.get(key, 0) + 1
        if self._slow_ones[key] > 2 and not self._has_spoken:
            self._has_spoken = True
            say(
                f"{key[0]}: is slow to read out of order, as a picture needs its whole page of "
                f"{stretch.plain_size >> 20} MB unpacked from {stretch.codec}. Write the file with snappy or no "
                "compression, as `datasets` and pandas do by default."
            )


_kept_pages = _KeptPages()


def read_stretch(path: str, stretch: Stretch) -> bytes:
    """Raises an OSError or a ValueError if the file does not hold such a stretch."""
    if stretch.codec == UNCOMPRESSED:
        return read_stored(path, stretch.offset, stretch.size)
    plain = _unpacked(path, stretch) if stretch.codec == SNAPPY else _kept_pages.get(path, stretch)
    return plain[stretch.skip : stretch.skip + stretch.size].tobytes()
