"""How a reader declares the files that it needs from the folder of raw downloads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from mi_fast.benchmark.catalog import locate
from mi_fast.benchmark.dirt import DirtyRecords
from mi_fast.benchmark.entries import Entry
from mi_fast.benchmark.raw import RawFolder
from mi_fast.runtime.errors import UserError

T = TypeVar("T")

Reader = Callable[..., Iterable[Entry[T]]]  # Takes the RawFolder, and then the path of each file of one part.


class Loaded(NamedTuple, Generic[T]):
    entries: list[Entry[T]]
    dirty: DirtyRecords


@dataclass(frozen=True, eq=False)
class Source(Generic[T]):
    """One kind of entry in a dataset. Each part lists files that are read together; absent parts are skipped."""

    dataset: str
    parts: Sequence[Sequence[str]]
    read_part: Reader[T]
    shares_photos: bool
    official_test: Sequence[str] = ()  # The part on which the dataset's own results are reported.

    @property
    def files(self) -> list[str]:
        return [file for part in self.parts for file in part]

    def missing(self, root: Path) -> list[str]:
        return [file for file in self.files if locate(root, file) is None]

    def present(self, root: Path) -> dict[tuple[str, ...], list[Path]]:
        """For each part that has all its files, where they lie."""
        present = {}
        for part in self.parts:
            paths = [path for file in part if (path := locate(root, file))]
            if len(paths) == len(part):
                present[tuple(part)] = paths
        return present

    def input_bytes(self, root: Path) -> int:
        return sum(path.stat().st_size for paths in self.present(root).values() for path in paths)

    def read(self, raw: RawFolder) -> Loaded[T]:
        """The entries of all parts. Raises UserError for a malformed file."""
        loaded: Loaded[T] = Loaded(entries=[], dirty=DirtyRecords())
        for part, paths in self.present(raw.root).items():
            raw.dirty = DirtyRecords()
            entries = list(self.read_part(raw, *paths))
            if raw.dirty.count and not entries:
                raise UserError(f"{raw.dirty.first}; the file has no sound record")
            if part == tuple(self.official_test):
                for entry in entries:
                    entry.official_test = self.dataset
            loaded.entries.extend(entries)
            loaded.dirty.count += raw.dirty.count
            loaded.dirty.first = loaded.dirty.first or raw.dirty.first
        _make_ids_distinct(loaded.entries)
        return loaded


def _make_ids_distinct(entries: list[Entry[T]]) -> None:
    """An id that repeats gets the entry's position added."""
    seen: set[str] = set()
    for position, entry in enumerate(entries):
        if entry.id in seen:
            entry.id = f"{entry.id}~{position}"
        seen.add(entry.id)


def source(
    dataset: str,
    *files: str,
    parts: Sequence[str] = ("",),
    official_test: str | None = None,
    shares_photos: bool = False,
) -> Callable[[Reader[T]], Source[T]]:
    """Makes a Source of the function `read(raw, *paths)`. `dataset` is a name in `datasets.yaml`.

    The function is called once for each of `parts`, whose name takes the place of `{0}` in `files`.
    `official_test` is the one of them on which the dataset's own results are reported.
    `shares_photos` marks a held-out source whose photos occur in other datasets too.
    """
    files_by_part = {part: [file.format(part) for file in files] for part in parts}

    def make_source(read: Reader[T]) -> Source[T]:
        return Source(
            dataset=dataset,
            parts=list(files_by_part.values()),
            read_part=read,
            shares_photos=shares_photos,
            official_test=files_by_part[official_test] if official_test else (),
        )

    return make_source
