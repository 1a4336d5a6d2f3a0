"""The folder of raw downloads, and the photos in it."""

import os
from collections.abc import Mapping
from pathlib import Path

from mi_fast.benchmark.catalog import places_of
from mi_fast.benchmark.dirt import DirtyRecords
from mi_fast.benchmark.entries import Photo
from mi_fast.benchmark.identity import coco_key, genome_key
from mi_fast.runtime.errors import UserError
from mi_fast.schema.geometry import Size


class RawFolder:
    """Finds photos from one listing of each folder, which is far quicker than asking for each file.

    Paths are relative to `root`, with `/` between their parts. Readers name a file's usual place, and it is found in
    the others too. They count in `dirty` the records that they skip.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.dirty = DirtyRecords()
        self._listings: dict[str, dict[str, str]] = {}
        self._coco_photos: dict[int, Photo] = {}
        self._genome_photos: dict[str, Photo] = {}

    def files_in(self, folder: str) -> Mapping[str, str]:
        """By a file's name, the place of this folder in which it lies. A folder that does not exist has none."""
        if folder not in self._listings:
            listing: dict[str, str] = {}
            for place in reversed(places_of(folder)):
                listing |= dict.fromkeys(_list_files(self.root / place), place)
            self._listings[folder] = listing
        return self._listings[folder]

    def photo(self, *paths: str, key: str | None = None, size: Size | None = None) -> Photo:
        """The first of `paths` that exists. Only photos that several datasets share need a `key`."""
        key = key or paths[0]
        for path in paths:
            folder, _, name = path.rpartition("/")
            if place := self.files_in(folder).get(name):
                return Photo(path=f"{place}/{name}", key=key, found=True, size=size)
        return Photo(path=paths[0], key=key, found=False, size=size)

    def coco_photo(self, image_id: int) -> Photo:
        """Always the same object for an id, so that a size that one reader sets is known to all."""
        if image_id not in self._coco_photos:
            self._coco_photos[image_id] = self.photo(
                f"MSCOCO2014/train2014/COCO_train2014_{image_id:012d}.jpg",
                f"MSCOCO2014/val2014/COCO_val2014_{image_id:012d}.jpg",
                key=coco_key(image_id),
            )
        return self._coco_photos[image_id]

    def genome_photo(self, image_id: int | str) -> Photo:
        """Always the same object for an id, so that its header is read once."""
        key = genome_key(image_id)
        if key not in self._genome_photos:
            paths = (f"visual_genome/{folder}/{image_id}.jpg" for folder in ("VG_100K", "VG_100K_2"))
            self._genome_photos[key] = self.photo(*paths, key=key)
        return self._genome_photos[key]


def _list_files(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as children:
            return [child.name for child in children if child.is_file()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UserError(f"{folder}: cannot be listed: {error.strerror}") from None
