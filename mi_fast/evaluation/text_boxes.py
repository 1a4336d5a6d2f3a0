"""Reads the boxes in another program's answers, and notices when they are not in the default convention."""

from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import get_args

from mi_fast.data.pictures import open_picture
from mi_fast.metrics.boxes import box_accuracy
from mi_fast.models.chat.box_conventions import ConventionName, convention_named
from mi_fast.models.chat.box_reading import find_boxes
from mi_fast.models.chat.codec import ChatCodec
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, counted
from mi_fast.schema.geometry import Size
from mi_fast.schema.images import ImageSource
from mi_fast.schema.outputs import BOX_OUTPUTS
from mi_fast.schema.rows import Row
from mi_fast.schema.values import Value

# Another convention is plainly the right one if it gives this many times the hits, in this share of the answers.
_TIMES_THE_HITS = 2
_LEAST_SHARE_OF_HITS = 0.1


@lru_cache(maxsize=1)  # A row's lines come together.
def _size(source: ImageSource) -> Size:
    return open_picture(source).size


def _holds_a_right_box(text: str, convention: str, row: Row, size: Size) -> bool:
    boxes = find_boxes(text, convention_named(convention), size)
    return any(box_accuracy(Value("box", (found.box_px,)), row.references, ()) for found in boxes)


class TextBoxes:
    def __init__(self, convention: str | None) -> None:
        self._codec = ChatCodec(convention)
        self._suspects = () if convention else get_args(ConventionName)
        self._answers_with_boxes = 0
        self._hits: Counter[str] = Counter()

    def read(self, row: Row, text: str, box_format: str | None) -> Value:
        """Text in which no box is wanted or found stays as it is."""
        wants_boxes = row.output in BOX_OUTPUTS or any(value.boxes for value in (*row.options, *row.references))
        if not wants_boxes or row.image is None:
            return Value("text", (text,))
        size = _size(row.image)
        value = self._codec.read(row, text, size)
        if value.boxes:
            if box_format == "xywh":
                raise UserError("a box in text is read as corners; write one in xywh as four numbers without quotes")
            self._answers_with_boxes += 1
            for name in self._suspects:
                self._hits[name] += _holds_a_right_box(text, name, row, size)
        return value

    def check(self, path: Path) -> None:
        """Boxes in another convention would score about 0, and look like the model's failure."""
        if not self._hits:
            return
        default = self._codec.box_convention
        ((best, hits),) = self._hits.most_common(1)
        answers = counted(self._answers_with_boxes, "answer")
        if hits > _TIMES_THE_HITS * self._hits[default] and hits >= _LEAST_SHARE_OF_HITS * self._answers_with_boxes:
            raise UserError(
                f"{path}: of {answers} with a box in text, {hits:,} are right in the convention {best}, and "
                f"{self._hits[default]:,} in the default, {default}; name the one that is meant with --box-convention"
            )
        say(f"The boxes in {answers} were read in the convention {default}; --box-convention names another.")
