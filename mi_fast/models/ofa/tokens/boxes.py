"""Boxes as location bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mi_fast import _native
from mi_fast.runtime.errors import UserError
from mi_fast.schema.geometry import Box, Size


def _repeated(size: Size, count: int) -> np.ndarray:
    """[count, 2]: the native code takes a picture's size for each box."""
    return np.array([size] * count, np.float64).reshape(-1, 2)


@dataclass(frozen=True)
class BinGrid:
    """`bins` cover `span` pixels of a picture that is resized to `image_size`."""

    image_size: int
    span: int
    bins: int

    @property
    def covers_picture(self) -> bool:
        return self.image_size <= self.span

    def check_covers_picture(self) -> None:
        if not self.covers_picture:
            raise UserError(
                f"image_size={self.image_size} overflows the {self.bins} bins, which span bin_span={self.span} "
                "pixels; for boxes, lower image_size, or raise bin_span and tune the model on boxes again"
            )

    @property
    def last_bin(self) -> int:
        """The bin of the picture's right and bottom edges."""
        (whole_picture,) = self.bin([Box(0, 0, 1, 1)], size=(1, 1))
        return whole_picture[2]

    def bin(self, boxes_px: Sequence[Box], size: Size) -> list[list[int]]:
        self.check_covers_picture()
        boxes = np.array(boxes_px, np.float64).reshape(-1, 4)
        sizes = _repeated(size, len(boxes))
        return _native.bin_boxes(boxes, sizes, self.image_size, self.span, self.bins).tolist()

    def unbin(self, bins: Sequence[int], size: Size) -> list[Box]:
        """Four bins a box."""
        self.check_covers_picture()
        box_bins = np.array(bins, np.int32).reshape(-1, 4)
        sizes = _repeated(size, len(box_bins))
        boxes = _native.unbin_boxes(box_bins, sizes, self.image_size, self.span, self.bins)
        return [Box(*box) for box in boxes.round(2).tolist()]
