"""Pictures of more than eight bits a channel, scaled to eight."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFile

# Cameras and scanners keep 8 or 12 bits in 16-bit files without saying so, and such values would all be near black.
# Ten and fourteen bits are visible on the next scale up, and fewer steps keep the pictures of one source alike.
_WHITES = (2**8 - 1, 2**12 - 1, 2**16 - 1)
_OTHER_BYTE = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}  # Pillow keeps the high byte only.
_HIGH_BYTE_OF_12_BITS = 2**4 - 1


def _scaled(values: np.ndarray) -> Image.Image:
    whites = (1,) if values.dtype.kind == "f" else _WHITES
    brightest = values.max()
    if not 0 <= values.min() <= brightest <= whites[-1]:
        raise ValueError(
            f"its values lie outside 0 to {whites[-1]}, so its brightness is unknown; save it in 8 or 16 bits"
        )
    white = next(white for white in whites if brightest <= white)
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    return Image.fromarray(scaled.round(out=scaled).astype(np.uint8))


def grey_in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deep grey values at 255."""
    values = np.asarray(image)
    grey = _scaled(values)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _layout(arguments: object) -> object:
    """How a tile's pixels are stored, such as "RGB;16B". Pillow gives it alone, or first in a tuple."""
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def is_deep_colour(unloaded: ImageFile.ImageFile) -> bool:
    return bool(unloaded.tile) and all(_layout(tile.args) in _OTHER_BYTE for tile in unloaded.tile)


def colour_in_eight_bits(high_bytes: Image.Image, reopen: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    """Where the high bytes are all but empty, decodes the file again for the low ones."""
    high = np.asarray(high_bytes)
    if high.max() > _HIGH_BYTE_OF_12_BITS:
        return high_bytes
    low_bytes = reopen()
    for index, tile in enumerate(low_bytes.tile):
        other = _OTHER_BYTE[str(_layout(tile.args))]
        arguments = (other, *tile.args[1:]) if isinstance(tile.args, tuple) else other
        low_bytes.tile[index] = tile._replace(args=arguments)
    values = (high.astype(np.uint16) << 8) | np.asarray(low_bytes)
    return _scaled(values)
