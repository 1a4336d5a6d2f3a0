"""What a task's function is given, and how it is registered."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Generic, TypeVar

from mi_fast.benchmark.raw import RawFolder, Source
from mi_fast.benchmark.records import Entry, Mark
from mi_fast.benchmark.rows import EMPTY_BOX, text_options
from mi_fast.schema.geometry import Box, clip
from mi_fast.schema.rows import Dropped, Record

T = TypeVar("T")
Item = TypeVar("Item")

_YES_AND_NO = (("yes", "no"), ("Yes", "No"), ("true", "false"), ("yes, it is so", "no, it is not so"))
_STRANGER_TRIES = 32


def random_order(count: int, rng: Random) -> Iterator[int]:
    """A shuffle of `range(count)` that costs only as much as is taken from it."""
    moved: dict[int, int] = {}
    for last in range(count - 1, -1, -1):
        chosen = int(rng.random() * (last + 1))
        yield moved.get(chosen, chosen)
        moved[chosen] = moved.get(last, last)


class Draw(Generic[T]):
    """One candidate row: item `index` of a record's `data`, and the task's seeded random numbers."""

    __slots__ = ("_raw", "_record", "_records", "data", "index", "rng")

    def __init__(self, raw: RawFolder, records: Sequence[Entry[T]], record: Entry[T], index: int, rng: Random):
        self._raw, self._records, self._record = raw, records, record
        self.data, self.index, self.rng = record.data, index, rng

    @property
    def size(self) -> tuple[int, int]:
        """The photo's width and height, from its header where the dataset does not state them."""
        photo = self._record.photo
        if photo.size is None:
            from PIL import Image

            try:
                with Image.open(self._raw.root / photo.path) as image:
                    photo.size = image.size
            except (OSError, ValueError, Image.DecompressionBombError):
                raise Dropped("the photo cannot be read") from None
        return photo.size

    def clipped(self, mark: Mark) -> Box | None:
        """The part of a mark that is inside the photo, if there is one."""
        width, height = self.size
        x0, y0, x1, y1 = mark.x, mark.y, mark.x + mark.width, mark.y + mark.height
        if not (type(x1) is type(y1) is int):  # Sums of floats carry noise, such as 491.20000000000005.
            x0, y0, x1, y1 = round(x0, 2), round(y0, 2), round(x1, 2), round(y1, 2)
        box = Box(x0, y0, x1, y1)
        if x0 < 0 or y0 < 0 or x1 > width or y1 > height:
            box = clip(box, width, height)
        return box if box[0] < box[2] and box[1] < box[3] else None

    def box(self, mark: Mark) -> Box:
        """As `clipped`, for a box that the row cannot do without."""
        if box := self.clipped(mark):
            return box
        raise Dropped(EMPTY_BOX)

    def shuffled(self, items: Sequence[Item]) -> Iterator[Item]:
        return map(items.__getitem__, random_order(len(items), self.rng))

    def strangers(self) -> Iterator[T]:
        """The data of some random records on other photos."""
        for _, record in zip(range(_STRANGER_TRIES), self.shuffled(self._records)):
            if record.photo.key != self._record.photo.key:
                yield record.data

    def yes_or_no(self, holds: bool) -> Record:
        yes, no = self.rng.choice(_YES_AND_NO)
        return {"options": [yes, no], "target": yes if holds else no}

    def true_or_false(self, field: str, right: str, wrong: Iterator[str]) -> Record:
        """A fair coin puts `right` or one of `wrong` into `field`; the target says which."""
        both = text_options(right, wrong, most=1)["options"]
        holds = self.rng.random() < 0.5
        return {field: both[0 if holds else 1]} | self.yes_or_no(holds)


@dataclass(frozen=True)
class Derivation:
    sources: tuple[Source[Any], ...]
    rows_in: Callable[[Any], int]
    derive: Callable[[Draw[Any]], Record]


DERIVATIONS: dict[str, Derivation] = {}


def task(
    name: str, *sources: Source[T], rows_in: Callable[[T], int] = lambda _: 1
) -> Callable[[Callable[[Draw[T]], Record]], Callable[[Draw[T]], Record]]:
    """Registers the function that gives a row's slot fields, options and target, or raises Dropped.

    `rows_in(data)` is the number of candidate rows in a record. The function is called only for those that are drawn.
    """

    def register(derive: Callable[[Draw[T]], Record]) -> Callable[[Draw[T]], Record]:
        DERIVATIONS[name] = Derivation(sources, rows_in, derive)
        return derive

    return register
