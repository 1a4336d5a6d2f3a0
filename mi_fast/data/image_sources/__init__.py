"""Every kind of image source. To add one, subclass `ImageSource` in a file of this package and list it here."""

from mi_fast.data.image_sources.embedded import EmbeddedPicture
from mi_fast.data.image_sources.file import ImageFile, not_a_picture
from mi_fast.data.image_sources.inline import InlinePicture
from mi_fast.data.picture_forms import unwrapped
from mi_fast.schema.images import ImageSource

# The first that accepts a row's `image` takes it. A file accepts any text, so it comes last.
IMAGE_SOURCES: list[type[ImageSource]] = [EmbeddedPicture, InlinePicture, ImageFile]


def is_image(written: object) -> bool:
    return any(kind.accepts(written) for kind in IMAGE_SOURCES)


def find_image(written: object, folder: str = "", *, upright: bool = True) -> ImageSource:
    """The source that a row's `image` stands for. Relative paths start at `folder`."""
    picture = written if isinstance(written, str) else unwrapped(written)
    for kind in IMAGE_SOURCES:
        if kind.accepts(picture):
            return kind.from_written(picture, folder, upright=upright)
    raise not_a_picture(written)


def settled_name(written: str, folder: str) -> str:
    """For a picture inside a field or an answer: text from which `find_image` needs no folder to find it."""
    source = find_image(written, folder)
    return source.path if isinstance(source, ImageFile) else written
