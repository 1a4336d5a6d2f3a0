"""A row's picture as a file that any other program shows as mi_fast sees it."""

import io
from typing import NamedTuple

from PIL import Image

from mi_fast.data.picture_repair import JPEG_START
from mi_fast.data.pictures import decode_picture, open_picture, verify_picture
from mi_fast.schema.geometry import Size
from mi_fast.schema.images import ImageSource

_JPEG_QUALITY = 95
_FAST_COMPRESSION = 1


class PortablePicture(NamedTuple):
    """An upright, opaque JPEG or PNG in eight bits."""

    content: bytes
    file_format: str  # "jpeg" or "png".
    size: Size  # Before any shrinking: the frame of the row's boxes.
    is_original: bool  # Whether `content` is the source's own bytes.
    is_damaged: bool


def portable_picture(source: ImageSource, longest_side: int | None = None) -> PortablePicture:
    """The source's own bytes where every reader agrees on them. Some heed EXIF rotation, and others do not."""
    picture = open_picture(source)
    file_format = "jpeg" if picture.data.startswith(JPEG_START) else "png"
    is_too_large = longest_side is not None and max(picture.size) > longest_side
    if picture.is_plain and source.upright and picture.orientation == 1 and not is_too_large:
        verify_picture(picture)
        if not picture.is_damaged:
            return PortablePicture(picture.data, file_format, picture.size, is_original=True, is_damaged=False)

    image = decode_picture(picture)
    image.info.clear()  # Its colour profile may be of another mode, and its rotation is done.
    if longest_side:
        image.thumbnail((longest_side, longest_side), Image.Resampling.BICUBIC)
    encoded = io.BytesIO()
    image.save(encoded, file_format, quality=_JPEG_QUALITY, compress_level=_FAST_COMPRESSION)
    return PortablePicture(
        encoded.getvalue(), file_format, picture.size, is_original=False, is_damaged=picture.is_damaged
    )
