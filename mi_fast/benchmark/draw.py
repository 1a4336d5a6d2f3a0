"""What a task's function is given."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random
from typing import Generic, TypeVar

from mi_fast.benchmark.entries import Entry, Mark
from mi_fast.benchmark.fields import EMPTY_BOX, text_options
from mi_fast.benchmark.results import UNREADABLE_PHOTO
from mi_fast.benchmark.sampling import random_order
from mi_fast.schema.geometry import Box, Size, area, clip
from mi_fast.schema.rows import Dropped, Record

T = TypeVar("T")
Item = TypeVar("Item")

_YES_AND_NO = (("yes", "no"), ("Yes", "No"), ("true", "false"), ("yes, it is so", "no, it is not so"))
_STRANGER_TRIES = 32
_BOX_DECIMALS = 2


class Draw(Generic[T]):
    """One candidate row: item `index` of an entry's `data`, and the task's seeded random numbers.

    All of a task's rows share `rng`, and the iterators here take from it only as they are read. So a function that
    reads one further, or in another order, changes every later row of its task.
    """

    __slots__ = ("_all_entries", "_entry", "_root", "data", "index", "rng")

    def __init__(self, entry: Entry[T], index: int, *, all_entries: Sequence[Entry[T]], root: Path, rng: Random):
        self.data = entry.data
        self.index = index
        self.rng = rng
        self._entry = entry
        self._all_entries = all_entries
        self._root = root

    @property
    def size(self) -> Size:
        """The photo's width and height, from its header unless the reader has set them."""
        photo = self._entry.photo
        if photo.size is None:
            from PIL import Image

            try:
                with Image.open(f"{self._root}/{photo.path}") as image:
                    photo.size = image.size
            except (OSError, ValueError, Image.DecompressionBombError):
                raise Dropped(UNREADABLE_PHOTO) from None
        return photo.size

    def clipped(self, mark: Mark) -> Box | None:
        """The part of a mark that is inside the photo, if there is one."""
        width, height = self._entry.photo.size or self.size
        x0, y0 = mark.x, mark.y
        x1, y1 = x0 + mark.width, y0 + mark.height
        if type(x1) is float or type(y1) is float:
            # Sums of floats carry noise, such as 491.20000000000005.
            x0, y0 = round(x0, _BOX_DECIMALS), round(y0, _BOX_DECIMALS)
            x1, y1 = round(x1, _BOX_DECIMALS), round(y1, _BOX_DECIMALS)
        if 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height:
            return Box(x0, y0, x1, y1)
        box = clip((x0, y0, x1, y1), width, height)
        return box if area(box) else None

    def box(self, mark: Mark) -> Box:
        """As `clipped`, for a box that the row cannot do without."""
        box = self.clipped(mark)
        if box is None:
            raise Dropped(EMPTY_BOX)
        return box

    def shuffled(self, items: Sequence[Item]) -> Iterator[Item]:
        return map(items.__getitem__, random_order(len(items), self.rng))

    def strangers(self) -> Iterator[T]:
        """The data of some random entries on other photos."""
        for entry in islice(self.shuffled(self._all_entries), _STRANGER_TRIES):
            if entry.photo.key != self._entry.photo.key:
                yield entry.data

    def yes_or_no(self, holds: bool) -> Record:
        """Options and target, in one of several wordings."""
        yes, no = self.rng.choice(_YES_AND_NO)
        return {"options": [yes, no], "target": yes if holds else no}

    def true_or_false(self, field: str, right: str, wrong: Iterator[str]) -> Record:
        """A fair coin puts `right` or one of `wrong` into `field`; the target says which."""
        right_text, wrong_text = text_options(right, wrong, most=1)["options"]
        holds = self.rng.random() < 0.5
        shown = right_text if holds else wrong_text
        return {field: shown} | self.yes_or_no(holds)
