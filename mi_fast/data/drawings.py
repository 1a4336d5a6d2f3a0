"""Pictures that mi_fast draws. Each carries a mark, so that no photo is ever taken for one and replaced."""

import io
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mi_fast.runtime.outputs import Guard

MARK = {"Software": "mi_fast"}


def to_png(image: Image.Image) -> bytes:
    notes = PngInfo()
    for key, value in MARK.items():
        notes.add_text(key, value)
    encoded = io.BytesIO()
    image.save(encoded, "PNG", pnginfo=notes)
    return encoded.getvalue()


def is_drawing(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return MARK.items() <= image.info.items()
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _shows(path: Path, image: Image.Image) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as found:
            return (found.mode, found.size) == (image.mode, image.size) and found.tobytes() == image.tobytes()
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def write_drawing(image: Image.Image, path: Path, guard: Guard) -> None:
    """A file that shows the same picture already is left as it is."""
    guard.check_not_input(path)
    if not (path.is_file() and _shows(path, image)):
        guard.write(path, to_png(image), is_drawing)
