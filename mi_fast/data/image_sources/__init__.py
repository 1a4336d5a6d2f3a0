"""Every kind of image source. To add one, subclass `ImageSource` in a file of this package and list it here."""

from mi_fast.data.image_sources.file import ImageFile, not_a_path
from mi_fast.schema.images import ImageSource

# The first that accepts a row's `image` takes it. A file accepts any text, so it comes last.
IMAGE_SOURCES: list[type[ImageSource]] = [ImageFile]


def is_image(written: object) -> bool:
    return any(kind.accepts(written) for kind in IMAGE_SOURCES)


def find_image(written: object, folder: str = "", *, upright: bool = True) -> ImageSource:
    """The source that a row's `image` stands for. Relative paths start at `folder`."""
    for kind in IMAGE_SOURCES:
        if kind.accepts(written):
            return kind.from_written(written, folder, upright=upright)
    raise not_a_path(written)
