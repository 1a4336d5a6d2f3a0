"""A picture that is in memory: bytes, a `data:` URI, base64, a PIL image or an array."""

import io
import zlib
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from PIL import ExifTags, Image

from mi_fast.data.picture_forms import data_uri, from_picture_text, is_picture_text
from mi_fast.runtime.errors import UserError
from mi_fast.schema.images import ImageSource

_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
_TIFF_MODES = ("I", "F", "CMYK", "I;16B", "I;16L")
_CHANNELS = (1, 3, 4)


def is_array(value: object) -> bool:
    """Of NumPy or torch, with the axes of a picture."""
    return hasattr(value, "__array__") and getattr(value, "ndim", 0) in (2, 3)


def has_channels(array: Any) -> bool:
    return array.ndim == 3 and (array.shape[-1] in _CHANNELS or array.shape[0] in _CHANNELS)


def _encoded(image: Image.Image) -> bytes:
    """Without loss or compression, and with its rotation, so that it is read as its own file would be."""
    image.load()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    encoded = io.BytesIO()
    if image.mode in _TIFF_MODES:
        image.save(encoded, "TIFF", exif=exif, compression="raw")
    else:
        if image.mode not in _PNG_MODES:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.save(encoded, "PNG", exif=exif, compress_level=0, icc_profile=None)
    return encoded.getvalue()


def _in_eight_bits(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"an array of {pixels.dtype} is no picture")
    white = 255 if pixels.dtype.kind in "iu" else 1
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(
            f"an array of {pixels.dtype} goes from 0 to {white}, and this one from {pixels.min():g} to "
            f"{pixels.max():g}; give the picture before it is scaled or normalised"
        )
    return (pixels.astype(np.float32) * (255 / white)).round().astype(np.uint8)


def _from_array(array: Any) -> Image.Image:
    """Channels are RGB or RGBA, and come last, as in NumPy, or else first, as in torch."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() else array  # NumPy has no bfloat16.
    pixels = np.asarray(array)
    if pixels.ndim == 3 and pixels.shape[-1] not in _CHANNELS:
        if not has_channels(pixels):
            raise ValueError(f"an array of the shape {pixels.shape} is no picture: it needs 1, 3 or 4 channels")
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    is_deep_grey = pixels.ndim == 2 and pixels.dtype == np.uint16
    return Image.fromarray(np.ascontiguousarray(pixels if is_deep_grey else _in_eight_bits(pixels)))


def _bytes_of(written: Any) -> bytes:
    if isinstance(written, str):
        return from_picture_text(written.encode())
    if isinstance(written, io.BytesIO):
        return written.getvalue()
    if isinstance(written, Image.Image):
        return _encoded(written)
    return _encoded(_from_array(written)) if is_array(written) else bytes(written)


@dataclass(frozen=True, slots=True)
class InlinePicture(ImageSource):
    data: bytes = field(repr=False)

    @classmethod
    def accepts(cls, written: object) -> bool:
        if isinstance(written, str):
            return is_picture_text(written)
        return isinstance(written, bytes | bytearray | memoryview | io.BytesIO | Image.Image) or is_array(written)

    @classmethod
    def from_written(cls, written: Any, folder: str, *, upright: bool) -> Self:
        """Takes a copy, since a caller may go on to change its image or array."""
        try:
            return cls(_bytes_of(written), upright=upright)
        except (ValueError, OSError) as error:
            raise UserError(f"image: {error}") from None

    @property
    def name(self) -> str:
        """Tells pictures apart, since rows are grouped and seeded by it."""
        return f"in memory ({zlib.crc32(self.data):08x})"

    def to_json(self) -> str:
        return data_uri(self.data)

    def read(self) -> bytes:
        return self.data
