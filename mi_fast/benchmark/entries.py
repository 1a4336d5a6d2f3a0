"""What readers hand to tasks.

`gc=False`, here and in the readers, keeps the garbage collector from walking millions of structs that form no cycles.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from mi_fast.schema.geometry import Size

T = TypeVar("T")

_ENCODER = msgspec.msgpack.Encoder()


class Photo(Struct, gc=False):
    path: str  # Relative to the raw folder.
    key: str  # Such as `coco/42`. It is the same in every dataset that uses the photo.
    found: bool
    size: Size | None = None  # None until it is known.


class Entry(Struct, Generic[T], gc=False):
    """Something that a dataset says about one photo. A task makes any number of rows of its `data`."""

    id: str
    photo: Photo
    data: T
    validation_only: bool = False  # Its rows go to valid/, whichever split its photo has.
    official_test: str = ""  # The dataset, if the entry is of one of its own splits for evaluation.
    left_out: str = ""  # Why it gives no rows, if so.


class Mark(Struct, gc=False):
    """A box as annotated, not yet clipped, and its label or caption."""

    text: str
    x: int | float
    y: int | float
    width: int | float
    height: int | float


class Question(Struct, gc=False):
    """`answers` is empty for a question that has none on file. `wrong` has the dataset's own wrong options."""

    text: str
    answers: Sequence[str]
    wrong: Sequence[str] = ()


class Statement(Struct, gc=False):
    """`label` answers whether the text holds: "yes", "no" or "not sure". It is empty if the votes were tied."""

    text: str
    label: str


class Packed(Generic[T]):
    """A list kept as bytes until it is needed: Visual Genome's millions of objects would otherwise take gigabytes."""

    __slots__ = ("_bytes", "_decoder", "_length")

    def __init__(self, items: list[T], decoder: "msgspec.msgpack.Decoder[list[T]]") -> None:
        self._bytes = _ENCODER.encode(items)
        self._decoder = decoder
        self._length = len(items)

    def __len__(self) -> int:
        return self._length

    def unpack(self) -> list[T]:
        return _unpack(self)


@lru_cache(maxsize=1)  # Rows are derived in file order, so those of one photo follow each other.
def _unpack(packed: Packed[Any]) -> list[Any]:
    return packed._decoder.decode(packed._bytes)


def stated_size(width: int, height: int) -> Size | None:
    """A photo's size from an annotation file, in which 0 stands for unknown."""
    return (width, height) if width and height else None
