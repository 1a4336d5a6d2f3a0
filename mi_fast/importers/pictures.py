"""Finds the user's pictures, and keeps those that every later command can read."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from mi_fast.data.image_sources.file import ImageFile
from mi_fast.data.picture_survey import PictureSurvey
from mi_fast.data.pictures import ImageError
from mi_fast.importers.notes import Notes
from mi_fast.runtime.console import progress
from mi_fast.runtime.errors import UserError
from mi_fast.schema.geometry import Size

T = TypeVar("T")
Parts = tuple[str, ...]  # A file's path from some folder, as the names along it.

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".jp2"),
)
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini")
_PICTURES_AT_ONCE = 256


@dataclass(slots=True, kw_only=True)
class Labelled(Generic[T]):
    """A picture, and what its source says about it."""

    path: str
    name: str  # As the source calls it. Its rows' ids start so.
    label: T
    split: str | None = None  # None until its source or the import has given it one.
    stratum: str = ""  # Each stratum gives its share to a split that the import holds out.
    size: Size = (0, 0)  # As a person sees it. `readable` fills it in.


def is_picture_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _refuse_listing(error: OSError) -> None:
    raise UserError(f"{error.filename}: cannot be listed: {error.strerror}")


def walk(root: Path) -> Iterator[Parts]:
    """The path of each file below `root`, in a fixed order. Hidden files and systems' litter are none."""
    above: dict[str, tuple[str, ...]] = {}  # For each folder, the real paths of those that it lies in.
    for folder, subfolders, names in os.walk(root, onerror=_refuse_listing, followlinks=True):
        real = os.path.realpath(folder)
        ancestors = above.get(str(Path(folder).parent), ())
        if real in ancestors:  # A link that leads back up.
            subfolders.clear()
            continue
        above[str(Path(folder))] = (*ancestors, real)
        subfolders[:] = _visible(subfolders)
        parts = Path(folder).relative_to(root).parts
        for name in _visible(names):
            yield (*parts, name)


def _visible(names: Sequence[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name not in _LITTER)


def _can_be_written(path: str) -> bool:
    """A row's path is UTF-8, and a backslash in it separates folders."""
    return "\\" not in path and path.encode(errors="replace").decode() == path


def readable(pictures: Sequence[Labelled[T]], notes: Notes) -> list[Labelled[T]]:
    """Decodes each, since one that fails would stop an evaluation. Raises the first fault if none is left."""
    kept = []
    first_fault = None
    with PictureSurvey() as survey, progress("Reading pictures", len(pictures)) as advance:
        for first in range(0, len(pictures), _PICTURES_AT_ONCE):
            batch = pictures[first : first + _PICTURES_AT_ONCE]
            survey.add(ImageFile(picture.path) for picture in batch)
            for picture in batch:
                try:
                    if not _can_be_written(picture.path):
                        raise ImageError(f"image {picture.path}: its name has a backslash or is not UTF-8; rename it")
                    picture.size = survey.size(ImageFile(picture.path))
                    kept.append(picture)
                except ImageError as error:
                    first_fault = first_fault or str(error)
                    notes.left_out("picture", "that cannot be read", str(error).removeprefix("image "))
            advance(len(batch))
    if first_fault and not kept:
        raise UserError(f"none of the {len(pictures):,} pictures can be read: {first_fault}")
    return kept
