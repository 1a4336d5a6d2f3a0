"""A picture that lies inside a file of rows. `mi_fast.data.in_place` finds these, and writes their references."""

import hashlib
import os
import re
import zlib
from dataclasses import dataclass, field
from typing import Any, Self

from mi_fast.data.image_sources.file import MAX_FILE_BYTES
from mi_fast.data.in_place.search import without_escapes
from mi_fast.data.in_place.stretches import Stretch, read_stretch
from mi_fast.data.picture_forms import REFERENCE_MARK, from_picture_text
from mi_fast.schema.images import UNREADABLE, ImageSource, content_digest

# After the file's path: the row, the form, the stretch, the identity.
_REFERENCE = re.compile(REFERENCE_MARK + r"\d+:(bytes|text):[a-z0-9_]+(:\d+){5}:[0-9a-f]{40}\Z")
_DIGEST = slice(0, 16)  # The parts of an identity.
_SAMPLE = slice(16, 24)
_SAMPLE_STRIDE = 251
_MAX_PAGE_BYTES = 1 << 31  # Parquet's own limit.
_CHANGED = "the file has changed since the picture was found in it"


def _sample(data: bytes) -> str:
    """Enough to notice that other bytes now lie in a picture's place, and quick enough for every read."""
    return f"{zlib.crc32(data[::_SAMPLE_STRIDE]):08x}"


def identity_of(data: bytes, *, is_readable: bool = True) -> str:
    """The digest, a sample, and a hash that keeps millions of pictures of one size apart, as the digest would not."""
    digest = content_digest([data]) if is_readable else UNREADABLE
    return f"{digest:016x}{_sample(data)}{hashlib.sha256(data).hexdigest()[:16]}"


def reference(path: str, number: int, stretch: Stretch, identity: str, *, is_text: bool) -> str:
    """Holds all that reading needs, so that results can name a picture in one string, as they do a file."""
    parts = number, "text" if is_text else "bytes", *stretch, identity
    return f"{path}{REFERENCE_MARK}{':'.join(map(str, parts))}"


@dataclass(frozen=True, slots=True)
class EmbeddedPicture(ImageSource):
    """Copies of one picture are equal wherever they lie, so that a model encodes them once."""

    identity: str
    written: str = field(compare=False)

    @classmethod
    def accepts(cls, written: object) -> bool:
        return isinstance(written, str) and REFERENCE_MARK in written and _REFERENCE.search(written) is not None

    @classmethod
    def from_written(cls, written: Any, folder: str, *, upright: bool) -> Self:
        return cls(identity=written.rpartition(":")[2], written=written, upright=upright)

    @property
    def file(self) -> str:
        return self.written.rpartition(REFERENCE_MARK)[0]

    @property
    def name(self) -> str:
        path, _, place = self.written.rpartition(REFERENCE_MARK)
        return f"{path}:{place.partition(':')[0]}"

    def to_json(self) -> str:
        return self.written

    def digest(self) -> int:
        return int(self.identity[_DIGEST], 16)

    def check(self) -> None:
        os.stat(self.file)  # noqa: PTH116 (hot path)

    def read(self) -> bytes:
        path, _, place = self.written.rpartition(REFERENCE_MARK)
        _, form, codec, *numbers, _ = place.split(":")
        stretch = Stretch(codec, *map(int, numbers))
        if stretch.size > MAX_FILE_BYTES or max(stretch.stored_size, stretch.plain_size) > _MAX_PAGE_BYTES:
            raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        data = read_stretch(path, stretch)
        if form == "text":
            data = from_picture_text(without_escapes(data))
        if _sample(data) != self.identity[_SAMPLE]:
            raise ValueError(_CHANGED)
        return data
