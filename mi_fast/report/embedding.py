"""Puts pictures and files into the page itself, so that it needs nothing beside it."""

import base64
import io
from functools import cache
from typing import NamedTuple

from mi_fast.data.image_sources import find_image
from mi_fast.data.pictures import decode_picture, open_picture
from mi_fast.runtime.errors import UserError

_THUMBNAIL_PX = 360
_LOSSLESS_PX = 128  # Smaller pictures are shown enlarged, which would enlarge JPEG's artefacts too.
_JPEG_QUALITY = 80


def data_url(content: bytes | str, media_type: str) -> str:
    if isinstance(content, str):
        content = content.encode()
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


class Thumbnail(NamedTuple):
    number: int
    size: tuple[int, int]  # Of the whole picture, in whose pixels boxes are given.
    url: str


class Thumbnails:
    """Each picture is in the page once, however many examples show it."""

    def __init__(self) -> None:
        self.made: list[Thumbnail] = []
        self.of = cache(self._make)

    def _make(self, written: str, upright: bool = True) -> Thumbnail | None:
        """`written` is a picture as a result names it. None if it cannot be read, which the page then says."""
        try:
            source = find_image(written, upright=upright)
            image = decode_picture(open_picture(source))
        except UserError:
            return None
        full_size = image.size
        image.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
        file_format = "png" if max(full_size) <= _LOSSLESS_PX else "jpeg"
        encoded = io.BytesIO()
        image.save(encoded, file_format, quality=_JPEG_QUALITY)

        url = data_url(encoded.getvalue(), f"image/{file_format}")
        thumbnail = Thumbnail(number=len(self.made), size=full_size, url=url)
        self.made.append(thumbnail)
        return thumbnail
