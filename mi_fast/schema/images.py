"""Where a picture's bytes come from. The kinds of source are listed in `mi_fast.data.image_sources`."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

UNREADABLE = 0  # The digest of a picture whose bytes cannot be had.


def content_digest(blocks: Iterable[bytes]) -> int:
    """64 bits: the size, then the CRC of every byte, which is several times faster than a cryptographic hash."""
    checksum = 0
    size = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
        size += len(block)
    return (size & 0xFFFFFFFF) << 32 | checksum


@dataclass(frozen=True, slots=True)
class ImageSource(ABC):
    """One picture, not yet read. A subclass is a frozen dataclass too: equal sources are decoded only once."""

    upright: bool = field(default=True, kw_only=True)  # Whether EXIF rotation applies.

    @classmethod
    @abstractmethod
    def accepts(cls, written: object) -> bool:
        """Whether a row's `image` is of this kind."""

    @classmethod
    @abstractmethod
    def from_written(cls, written: Any, folder: str, *, upright: bool) -> Self:
        """Takes what `accepts` accepted, and reads nothing. Relative paths start at `folder`."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What messages call the picture."""

    @abstractmethod
    def read(self) -> bytes:
        """The encoded picture, such as a JPEG. Raises an OSError or a ValueError that gives the cause."""

    def check(self) -> None:
        """Raises as `read` would if the picture is not there. A kind that can tell without reading overrides this."""
        self.read()

    @property
    def file(self) -> str | None:
        """The file that holds the picture, if there is one. No command overwrites it."""
        return None

    def to_json(self) -> Any:
        """What results record. Reports show the picture if its kind accepts this, from any working directory."""
        return self.name

    def digest(self) -> int:
        """The identity in fingerprints. It follows from the bytes alone, wherever they are kept."""
        try:
            return content_digest([self.read()])
        except (OSError, ValueError):
            return UNREADABLE
