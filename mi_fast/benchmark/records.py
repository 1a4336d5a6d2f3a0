"""What readers hand to tasks."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

T = TypeVar("T")


class Photo(Struct, gc=False):
    """`path` is relative to the raw folder. `key`, such as `coco/42`, is the same in every dataset that uses it."""

    path: str
    key: str
    found: bool
    size: tuple[int, int] | None = None


class Entry(Struct, Generic[T], gc=False):
    id: str
    photo: Photo
    data: T
    validation_only: bool = False


class Mark(Struct, gc=False):
    """A box as annotated, not yet clipped, and its label or caption."""

    text: str
    x: int | float
    y: int | float
    width: int | float
    height: int | float


class Question(Struct, gc=False):
    """`answers` is empty for a question that has none on file."""

    text: str
    answers: Sequence[str]
    wrong: Sequence[str] = ()


class Statement(Struct, gc=False):
    text: str
    label: str


class Packed(Generic[T]):
    """A list kept as bytes until it is needed: Visual Genome's millions of objects would otherwise take gigabytes."""

    __slots__ = ("_bytes", "_decoder", "_length")

    def __init__(self, items: list[T], decoder: "msgspec.msgpack.Decoder[list[T]]") -> None:
        self._bytes, self._decoder, self._length = _ENCODER.encode(items), decoder, len(items)

    def __len__(self) -> int:
        return self._length

    def unpack(self) -> list[T]:
        return _unpack(self)


_ENCODER = msgspec.msgpack.Encoder()


@lru_cache(maxsize=1)  # Rows are derived in file order, so those of one photo follow each other.
def _unpack(packed: Packed[Any]) -> list[Any]:
    return packed._decoder.decode(packed._bytes)
