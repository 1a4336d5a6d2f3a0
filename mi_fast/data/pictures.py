"""An image source as the picture that a person sees."""

import io
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageFile

from mi_fast.data.deep_pictures import colour_in_eight_bits, grey_in_eight_bits, is_deep_colour
from mi_fast.data.picture_repair import JPEG_END, JPEG_START, PNG_START, without_metadata
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UnusableRow, counted
from mi_fast.runtime.extras import require_extra
from mi_fast.schema.images import ImageSource

MAX_PIXELS = 120_000_000
# Not all of Pillow's: some hand the file to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")
_ENDINGS = {"JPEG": JPEG_END, "PNG": b"IEND\xaeB`\x82"}
_DECODED_IN_ORDER = ("JPEG", "MPO", "PNG", "GIF", "BMP", "TIFF", "PPM")  # The others decode whole or not at all.
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftyphevx", b"ftypheim", b"ftypheis", b"ftypmif1", b"ftypmsf1")
_NO_PIXELS = "the file is damaged before its first pixel"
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
_OPPOSITE_TURNS = {6: 8, 8: 6}  # The others undo themselves.

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit here.
# These speak of metadata that is not used, and name no file.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg|Png)ImagePlugin")


class ImageError(UnusableRow):
    """An image of which nothing can be read."""


@dataclass(slots=True)
class Picture:
    name: str
    data: bytes
    size: tuple[int, int]  # Width and height once turned.
    orientation: int  # The turn that it needs, as a key of TURNS.
    is_plain: bool  # A whole, opaque, 8-bit JPEG or PNG, which every decoder reads alike.
    is_damaged: bool = False  # Decoding sets this when the file ends early or breaks off.


def say_damaged(names: Collection[str]) -> None:
    if names:
        say(f"Read {counted(len(names), 'damaged picture')} as far as a viewer would, such as {min(names)}")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ImageError(
            f"image {name}: no such file; paths are relative to the rows' file or the image root"
        ) from None
    except Exception as error:  # A damaged file can make Pillow raise nearly anything.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ImageError(f"image {name}: {cause}") from None


def check_exists(source: ImageSource) -> None:
    """Raises what `open_picture` would for a picture that is not there."""
    with _reading(source.name):
        source.check()


def _why_no_picture(data: bytes) -> str:
    if not data:
        return "the file is empty"
    if data.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer in place of the picture; run `git lfs pull`"
    if data.startswith((JPEG_START, PNG_START)):
        return _NO_PIXELS
    return f"not a picture in any of {', '.join(_FORMATS)}, HEIC"


def _open_heic(data: bytes) -> ImageFile.ImageFile:
    require_extra("heic", "HEIC")
    from pillow_heif import HeifImageFile  # Not registered with Pillow, which would change it for the whole process.

    try:
        return HeifImageFile(io.BytesIO(data))
    except SyntaxError as error:
        raise ValueError(f"{_NO_PIXELS} ({str(error).strip()})") from None


def _open(data: bytes) -> ImageFile.ImageFile:
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        if data[4:12] in _HEIC_BRANDS:
            return _open_heic(data)
        raise ValueError(_why_no_picture(data)) from None
    except OSError as error:
        raise ValueError(f"{_NO_PIXELS} ({error})") from None


def _stored_orientation(image: Image.Image) -> int:
    # Pillow would decode a whole PNG to look for EXIF data after the pixels.
    if image.format == "PNG" and not {"exif", "Raw profile type exif"} & image.info.keys():
        return 1
    with suppress(Exception):  # Viewers ignore EXIF data that they cannot read.
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if orientation in TURNS:
            return int(orientation)
    return 1


def _turn_needed(image: Image.Image, upright: bool) -> int:
    if image.format == "HEIF":
        return 1  # Its rotation is part of decoding it. The EXIF data only repeats that.
    if image.format != "TIFF":
        return _stored_orientation(image) if upright else 1
    if upright:
        return 1  # Pillow turns a TIFF itself.
    orientation = _stored_orientation(image)
    return _OPPOSITE_TURNS.get(orientation, orientation)


def _is_plain(image: ImageFile.ImageFile, data: bytes) -> bool:
    if image.format not in _ENDINGS or not data.endswith(_ENDINGS[image.format]):
        return False
    if image.mode not in ("RGB", "L") or "transparency" in image.info:
        return False
    if image.format == "JPEG":
        return True
    # A PNG has eight bits a channel if it is stored in the mode that it is read in.
    return bool(image.tile) and image.tile[0].args == image.mode


def open_picture(source: ImageSource) -> Picture:
    """Reads the bytes and the header, and decodes nothing."""
    with _reading(source.name):
        data = source.read()
        try:
            image = _open(data)
        except ValueError:
            data = without_metadata(data)
            image = _open(data)
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise ValueError(f"{width} x {height} pixels, and the limit is {MAX_PIXELS // 10**6} million")
        is_plain = _is_plain(image, data)
        orientation = _turn_needed(image, source.upright)
    swaps_axes, _ = TURNS[orientation]
    size = (height, width) if swaps_axes else (width, height)
    return Picture(name=source.name, data=data, size=size, orientation=orientation, is_plain=is_plain)


def _make_room_for_pixels(image: ImageFile.ImageFile) -> None:
    """When decoding fails, Pillow drops the pixels so far, unless the room for them was there before."""
    if image.format in ("PNG", "GIF"):  # Loading prepares again, and their own preparation must not run twice.
        ImageFile.ImageFile.load_prepare(image)
    else:
        image.load_prepare()


def _salvaged(picture: Picture) -> Image.Image:
    """What there is of a file that did not decode. As in a viewer, the rest is grey in a JPEG and else blank."""
    is_jpeg = picture.data.startswith(JPEG_START)
    mended = picture.data + JPEG_END if is_jpeg else without_metadata(picture.data)
    image = _open(mended)
    if is_jpeg and image.fp and image.fp.tell() >= len(picture.data):  # Opening reads up to the pixels.
        raise ValueError(_NO_PIXELS)
    if image.format in _DECODED_IN_ORDER:
        _make_room_for_pixels(image)
    try:
        image.load()
        if not is_jpeg:
            return image  # Only metadata after the pixels was at fault.
    except (OSError, SyntaxError, EOFError) as error:
        if image.format not in _DECODED_IN_ORDER:
            raise
        image.tile = []  # Keeps what has been decoded.
        if image.getbbox() is None:
            raise ValueError(f"{_NO_PIXELS} ({error})") from None
    picture.is_damaged = True
    return image


def _decoded(picture: Picture, least_side: int | None = None) -> Image.Image:
    """In eight bits. With `least_side`, a JPEG may come out smaller than it is."""
    image = _open(picture.data)
    has_deep_colour = is_deep_colour(image)
    if least_side and image.format != "HEIF":  # That would decode its thumbnail instead.
        image.draft(None, (least_side, least_side))
    try:
        image.load()
    except Exception:
        image.close()
        decoded = _salvaged(picture)
    else:
        decoded = colour_in_eight_bits(image, lambda: _open(picture.data)) if has_deep_colour else image
    is_deep_grey = decoded.mode.startswith(("I", "F"))
    return grey_in_eight_bits(decoded) if is_deep_grey else decoded


def verify_picture(picture: Picture) -> None:
    """Raises what `decode_picture` would, and notices damage, in much less time and memory."""
    with _reading(picture.name):
        _decoded(picture, least_side=1)


def decode_picture(picture: Picture) -> Image.Image:
    """RGB and turned; the first frame of an animation; transparent parts on white."""
    with _reading(picture.name):
        image = _decoded(picture)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, _WHITE), image.convert("RGBA"))
        if image.mode != "RGB":
            image = image.convert("RGB")
    swaps_axes, reversed_axes = TURNS[picture.orientation]
    if swaps_axes:
        image = image.transpose(Image.Transpose.TRANSPOSE)
    for axis in reversed_axes:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT if axis else Image.Transpose.FLIP_TOP_BOTTOM)
    return image


def square_pixels(picture: Picture, side: int) -> np.ndarray:
    """uint8 [side, side, 3], resized as OFA does it."""
    return np.asarray(decode_picture(picture).resize((side, side), Image.Resampling.BICUBIC))
