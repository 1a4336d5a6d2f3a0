"""An image file as the picture that a person sees."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile

from mi_fast.runtime.errors import UnusableRow

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 512 << 20
# Not all of Pillow's: some hand the file to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_WHITE = (255, 255, 255, 255)

# EXIF orientation: whether to swap the axes, and which axes of the result to reverse (0 rows, 1 columns).
TURNS: dict[int, tuple[bool, tuple[int, ...]]] = {
    1: (False, ()),
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit here.


class ImageError(UnusableRow):
    """An image that cannot be read. Training skips its row; everything else stops."""


class Picture(NamedTuple):
    path: str
    data: bytes
    size: tuple[int, int]  # Width and height once turned.
    orientation: int
    is_plain: bool  # A whole, opaque, 8-bit JPEG or PNG, which every decoder reads alike.


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ImageError(
            f"image {path}: no such file; paths are relative to the rows' file or the image root"
        ) from None
    except Image.UnidentifiedImageError:
        raise ImageError(f"image {path}: not a picture in any of {', '.join(_FORMATS)}") from None
    except Exception as error:  # A damaged file can make Pillow raise nearly anything.
        raise ImageError(f"image {path}: {getattr(error, 'strerror', None) or error}") from None


def _open(data: bytes) -> ImageFile.ImageFile:
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def _turn_needed(image: Image.Image, upright: bool) -> int:
    # Pillow would decode a whole PNG to look for EXIF data after the pixels.
    if image.format == "PNG" and not {"exif", "Raw profile type exif"} & image.info.keys():
        return 1
    is_turned = image.format == "TIFF"  # Pillow turns these itself.
    orientation = image.getexif().get(ExifTags.Base.Orientation) if upright != is_turned else 1
    if orientation not in TURNS:
        return 1
    return {6: 8, 8: 6}.get(orientation, orientation) if is_turned else orientation  # The others undo themselves.


def open_picture(path: str, upright: bool = True) -> Picture:
    """Reads the file and its header, and decodes nothing. Without `upright`, EXIF rotation is ignored."""
    with _reading(path):
        file = Path(path)
        if file.stat().st_size > MAX_FILE_BYTES or not file.is_file():
            raise ValueError(f"not a file of at most {MAX_FILE_BYTES >> 20} MB")
        data = file.read_bytes()
        image = _open(data)
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise ValueError(f"{width} x {height} pixels, and the limit is {MAX_PIXELS // 10**6} million")
        orientation = _turn_needed(image, upright)
        is_plain = (
            image.format in _ENDINGS
            and data.endswith(_ENDINGS[image.format])
            and image.mode in ("RGB", "L")
            and "transparency" not in image.info
            and (image.format == "JPEG" or image.tile[0].args == image.mode)
        )
    return Picture(path, data, (height, width) if TURNS[orientation][0] else (width, height), orientation, is_plain)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deep grey values at 255."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values lie outside 0 to {white}, so its brightness is unknown; save it in 8 or 16 bits")
    grey = Image.fromarray((values * np.float32(255 / white)).round().astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def decode_picture(picture: Picture) -> Image.Image:
    """RGB and turned; the first frame of an animation; transparent parts on white."""
    with _reading(picture.path):
        image: Image.Image = _open(picture.data)
        image.load()
        if image.mode.startswith(("I", "F")):
            image = _eight_bit(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, _WHITE), image.convert("RGBA"))
        if image.mode != "RGB":
            image = image.convert("RGB")
    swap, reversed_axes = TURNS[picture.orientation]
    if swap:
        image = image.transpose(Image.Transpose.TRANSPOSE)
    for axis in reversed_axes:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT if axis else Image.Transpose.FLIP_TOP_BOTTOM)
    return image


def square_pixels(picture: Picture, side: int) -> np.ndarray:
    """uint8 [side, side, 3], resized as OFA does it."""
    return np.asarray(decode_picture(picture).resize((side, side), Image.Resampling.BICUBIC))
