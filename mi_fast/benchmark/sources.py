"""How a reader declares the files that it needs from the folder of raw downloads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from mi_fast.benchmark.entries import Entry
from mi_fast.benchmark.raw import RawFolder

T = TypeVar("T")

Reader = Callable[..., Iterable[Entry[T]]]  # Takes the RawFolder, and then the path of each file of one part.


@dataclass(frozen=True, eq=False)
class Source(Generic[T]):
    """One kind of entry in a dataset. Each part lists files that are read together; absent parts are skipped."""

    dataset: str
    parts: Sequence[Sequence[str]]
    read_part: Reader[T]
    shares_photos: bool

    def missing(self, root: Path) -> list[str]:
        return [file for part in self.parts for file in part if not (root / file).exists()]

    def present(self, root: Path) -> list[list[Path]]:
        """The paths of each part that has all its files."""
        present = []
        for part in self.parts:
            paths = [root / file for file in part]
            if all(path.exists() for path in paths):
                present.append(paths)
        return present

    def input_bytes(self, root: Path) -> int:
        return sum(path.stat().st_size for paths in self.present(root) for path in paths)

    def read(self, raw: RawFolder) -> list[Entry[T]]:
        """The entries of all parts. An id that repeats gets the entry's position added."""
        entries: list[Entry[T]] = []
        for paths in self.present(raw.root):
            entries.extend(self.read_part(raw, *paths))
        seen: set[str] = set()
        for position, entry in enumerate(entries):
            if entry.id in seen:
                entry.id = f"{entry.id}~{position}"
            seen.add(entry.id)
        return entries


def source(
    dataset: str, *files: str, parts: Sequence[str] = ("",), shares_photos: bool = False
) -> Callable[[Reader[T]], Source[T]]:
    """Makes a Source of the function `read(raw, *paths)`.

    The function is called once for each of `parts`, whose name takes the place of `{0}` in `files`.
    `shares_photos` marks a held-out source whose photos occur in other datasets too.
    """
    files_by_part = []
    for part in parts:
        files_by_part.append([file.format(part) for file in files])

    def make_source(read: Reader[T]) -> Source[T]:
        return Source(dataset=dataset, parts=files_by_part, read_part=read, shares_photos=shares_photos)

    return make_source
