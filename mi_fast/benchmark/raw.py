"""The folder of raw downloads, and how a reader declares the files that it needs from it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from mi_fast.benchmark.records import Entry, Photo
from mi_fast.runtime.errors import UserError

T = TypeVar("T")

GenomeSizes = Mapping[str, tuple[int, int]]


class RawFolder:
    """Finds photos from one listing of each folder, which is far quicker than asking for each file."""

    def __init__(self, root: Path, genome_sizes: GenomeSizes) -> None:
        self.root = root
        self._genome_sizes = genome_sizes
        self._listings: dict[str, frozenset[str]] = {}
        self._coco_photos: dict[int, Photo] = {}

    def files_in(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            try:
                with os.scandir(self.root / folder) as entries:
                    self._listings[folder] = frozenset(entry.name for entry in entries if entry.is_file())
            except (FileNotFoundError, NotADirectoryError):
                self._listings[folder] = frozenset()
            except OSError as error:
                raise UserError(f"{self.root / folder}: cannot be listed: {error.strerror}") from None
        return self._listings[folder]

    def has(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return name in self.files_in(folder)

    def photo(self, *paths: str, key: str | None = None, size: tuple[int, int] | None = None) -> Photo:
        """The first of `paths` that exists. Only photos that several datasets share need a `key`."""
        found = next(filter(self.has, paths), None)
        return Photo(found or paths[0], key or paths[0], found is not None, size)

    def coco_photo(self, image_id: int) -> Photo:
        if image_id not in self._coco_photos:
            paths = (f"MSCOCO2014/{part}/COCO_{part}_{image_id:012d}.jpg" for part in ("train2014", "val2014"))
            self._coco_photos[image_id] = self.photo(*paths, key=coco_key(image_id))
        return self._coco_photos[image_id]

    def genome_photo(self, image_id: int | str) -> Photo:
        paths = (f"visual_genome/{folder}/{image_id}.jpg" for folder in ("VG_100K", "VG_100K_2"))
        key = genome_key(image_id)
        return self.photo(*paths, key=key, size=self._genome_sizes.get(key))


def coco_key(image_id: int) -> str:
    return f"coco/{image_id}"


def genome_key(image_id: int | str) -> str:
    return f"vg/{image_id}"


def flickr_key(image_id: int | str) -> str:
    return f"flickr/{image_id}"


@dataclass(frozen=True, eq=False)
class Source(Generic[T]):
    """One kind of record in a dataset. Each part lists files that are read together; absent parts are skipped."""

    dataset: str
    parts: Sequence[Sequence[str]]
    read_part: Callable[..., Iterable[Entry[T]]]
    shares_photos: bool

    def missing(self, root: Path) -> list[str]:
        return [file for part in self.parts for file in part if not (root / file).exists()]

    def present(self, root: Path) -> list[list[Path]]:
        parts = ([root / file for file in part] for part in self.parts)
        return [part for part in parts if all(path.exists() for path in part)]

    def read(self, raw: RawFolder) -> list[Entry[T]]:
        records = [record for part in self.present(raw.root) for record in self.read_part(raw, *part)]
        seen: set[str] = set()
        for position, record in enumerate(records):
            if record.id in seen:
                record.id = f"{record.id}~{position}"
            seen.add(record.id)
        return records


def source(
    dataset: str, *files: str, parts: Sequence[str] = ("",), shares_photos: bool = False
) -> Callable[[Callable[..., Iterable[Entry[T]]]], Source[T]]:
    """Makes a Source of `read(raw, *paths)`, which is called for each of `parts`, put in for `{0}` in `files`.

    `shares_photos` marks a held-out source whose photos occur in other datasets too.
    """
    filled = [[file.format(part) for file in files] for part in parts]
    return lambda read: Source(dataset, filled, read, shares_photos)
