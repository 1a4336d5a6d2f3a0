"""The folder of raw downloads, and the photos in it."""

import os
from pathlib import Path

from mi_fast.benchmark.entries import Photo
from mi_fast.benchmark.identity import GenomeSizes, coco_key, genome_key
from mi_fast.runtime.errors import UserError
from mi_fast.schema.geometry import Size


class RawFolder:
    """Finds photos from one listing of each folder, which is far quicker than asking for each file.

    Paths are relative to `root`, with `/` between their parts.
    """

    def __init__(self, root: Path, genome_sizes: GenomeSizes) -> None:
        self.root = root
        self._genome_sizes = genome_sizes
        self._listings: dict[str, frozenset[str]] = {}
        self._coco_photos: dict[int, Photo] = {}

    def files_in(self, folder: str) -> frozenset[str]:
        """The names of the files in a folder. One that does not exist has none."""
        if folder not in self._listings:
            self._listings[folder] = _list_files(self.root / folder)
        return self._listings[folder]

    def has(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return name in self.files_in(folder)

    def photo(self, *paths: str, key: str | None = None, size: Size | None = None) -> Photo:
        """The first of `paths` that exists. Only photos that several datasets share need a `key`."""
        key = key or paths[0]
        for path in paths:
            if self.has(path):
                return Photo(path=path, key=key, found=True, size=size)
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
        key = genome_key(image_id)
        return self.photo(
            f"visual_genome/VG_100K/{image_id}.jpg",
            f"visual_genome/VG_100K_2/{image_id}.jpg",
            key=key,
            size=self._genome_sizes.get(key),
        )


def _list_files(folder: Path) -> frozenset[str]:
    try:
        with os.scandir(folder) as children:
            return frozenset(child.name for child in children if child.is_file())
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()
    except OSError as error:
        raise UserError(f"{folder}: cannot be listed: {error.strerror}") from None
