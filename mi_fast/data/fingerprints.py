"""What tells data from other data: the content of rows and pictures, wherever they lie and however a path is spelt."""

import hashlib
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mi_fast.data.dataset import Dataset
from mi_fast.data.file_stamps import SETTLING_NS, cache_folder, file_status, short_hash
from mi_fast.data.image_sources import is_image
from mi_fast.data.image_sources.file import ImageFile
from mi_fast.runtime.console import progress
from mi_fast.runtime.errors import UserError
from mi_fast.schema.images import UNREADABLE, ImageSource, content_digest

_IMAGE_KEY = b'"image"'
_READERS = 16  # They mostly wait for the disk.
_FILES_PER_JOB = 256
_BLOCK_BYTES = 1 << 20
_LEAST_BYTES_WORTH_REMEMBERING = 64 << 20
_MOST_REMEMBERED = 4_000_000


class _DigestCache:
    """The digests of files that were read before, by a stamp that any write changes. Losing it only costs time."""

    def __init__(self) -> None:
        self._path = cache_folder() / "picture-digests.npy"
        self._pairs = np.empty((0, 2), np.uint64)  # Stamp and digest, oldest first.
        with suppress(OSError, ValueError, EOFError):
            self._pairs = np.load(self._path).reshape(-1, 2)

    def look_up(self, stamps: np.ndarray) -> np.ndarray:
        """The digest for each stamp, or `UNREADABLE` where none is known."""
        if not len(self._pairs):
            return np.full(len(stamps), UNREADABLE, np.uint64)
        known_stamps, known_digests = self._pairs[np.argsort(self._pairs[:, 0])].T
        nearest = np.searchsorted(known_stamps, stamps).clip(max=len(known_stamps) - 1)
        return np.where(known_stamps[nearest] == stamps, known_digests[nearest], np.uint64(UNREADABLE))

    def add(self, stamps: np.ndarray, digests: np.ndarray) -> None:
        new_pairs = np.stack([stamps, digests], axis=1)
        pairs = np.concatenate([self._pairs, new_pairs])[-_MOST_REMEMBERED:]
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:  # Other commands may be here too.
                np.save(Path(folder, self._path.name), pairs)
                Path(folder, self._path.name).replace(self._path)


def _digest(path: str) -> int:
    """As `ImageSource.digest`, in blocks, since a model's weights come this way too."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (hot path)
            return content_digest(iter(lambda: file.read(_BLOCK_BYTES), b""))
    except OSError:
        return UNREADABLE


def _in_threads(label: str, work: Callable[[str], Any], paths: Sequence[str]) -> list[Any]:
    jobs = [paths[first : first + _FILES_PER_JOB] for first in range(0, len(paths), _FILES_PER_JOB)]
    results: list[Any] = []
    with ThreadPoolExecutor(_READERS) as pool, progress(label, len(paths)) as advance:
        for done in pool.map(lambda job: [work(path) for path in job], jobs):
            results += done
            advance(len(done))
    return results


def file_digests(paths: Sequence[str]) -> np.ndarray:
    """uint64, from each file's whole content; 0 for an unreadable one. A large set of files is read only once."""
    started_ns = time.time_ns()
    statuses = np.array(_in_threads("Finding pictures", file_status, paths), np.uint64)
    stamps, sizes, changed_ns = statuses.reshape(-1, 3).T
    cache = _DigestCache() if sizes.sum() >= _LEAST_BYTES_WORTH_REMEMBERING else None
    digests = cache.look_up(stamps) if cache else np.full(len(paths), UNREADABLE, np.uint64)

    unknown = np.flatnonzero((digests == UNREADABLE) & (sizes > 0))
    unread = [paths[index] for index in unknown.tolist()]
    digests[unknown] = np.array(_in_threads("Reading pictures", _digest, unread), np.uint64)

    is_settled = changed_ns[unknown] < started_ns - SETTLING_NS
    was_read = digests[unknown] != UNREADABLE
    to_remember = unknown[is_settled & was_read]
    if cache and len(to_remember):
        cache.add(stamps[to_remember], digests[to_remember])
    return digests


def image_digests(sources: Iterable[ImageSource]) -> dict[ImageSource, int]:
    """The digest of each different source. Files are read together, and not at all if they were read before."""
    distinct = dict.fromkeys(sources)
    files = [source for source in distinct if isinstance(source, ImageFile)]
    digests: dict[ImageSource, int] = dict(zip(files, file_digests([file.path for file in files]).tolist()))
    for source in distinct:
        if not isinstance(source, ImageFile):
            digests[source] = source.digest()
    return digests


def _take_pictures(value: Any, pictures: list[Any], *, nested: bool) -> None:
    """Moves each `image` from a record into `pictures`. Fields, options and targets may hold one too."""
    if isinstance(value, dict) and value.get("image") and is_image(value["image"]):
        pictures.append(value["image"])
        value["image"] = True
    if nested and isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            _take_pictures(item, pictures, nested=True)


class _RowContent(NamedTuple):
    json: bytes  # With `true` in place of each picture.
    pictures: list[Any]  # As they are written.


def _content_of(line: bytes) -> _RowContent:
    mentions = line.count(_IMAGE_KEY)
    if not mentions:
        return _RowContent(line.strip(), [])
    try:
        record = msgspec.json.decode(line)
    except (ValueError, RecursionError):  # Whoever uses the row reports it.
        return _RowContent(line.strip(), [])
    own_mentions = 1 if "image" in record else 0
    pictures: list[Any] = []
    _take_pictures(record, pictures, nested=mentions > own_mentions)
    return _RowContent(msgspec.json.encode(record), pictures)


def rows_fingerprint(dataset: Dataset, rows: np.ndarray) -> str:
    """Of everything in those rows but their pictures. `rows` are sorted, as everywhere here."""
    sizes = {task: len(own) for task, own in dataset.rows_by_task(rows).items()}  # A file's name can be the task.
    digest = hashlib.sha256(repr(sizes).encode())
    for shared in dataset.shared_keys():
        digest.update(msgspec.json.encode(shared))
    for line in dataset.lines(rows):
        digest.update(_content_of(line).json)
    return digest.hexdigest()[:16]


def pictures_of(dataset: Dataset, rows: np.ndarray) -> Iterator[tuple[int, ImageSource]]:
    """Each picture that those rows use: the row's position in `rows`, and the source."""
    for position, line in enumerate(dataset.lines(rows)):
        for written in _content_of(line).pictures:
            with suppress(UserError):  # Whoever uses the row reports it.
                yield position, dataset.find_image(int(rows[position]), written)


def picture_digests(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """uint64 for each row, from the content of its pictures; 0 if it has none."""
    numbers: dict[ImageSource, int] = {}  # So that each source is in memory once, however many rows use it.
    uses = []
    for position, source in pictures_of(dataset, rows):
        number = numbers.setdefault(source, len(numbers))
        uses.append((position, number))
    by_source = image_digests(numbers)
    by_number = [by_source[source] for source in numbers]

    by_row = [0] * len(rows)
    for position, number in uses:
        digest = by_number[number]
        if earlier := by_row[position]:
            digest = short_hash(b"%d %d" % (earlier, digest))
        by_row[position] = digest
    return np.array(by_row, np.uint64)


def pictures_fingerprint(digests: np.ndarray) -> str:
    return hashlib.sha256(digests.astype("<u8").tobytes()).hexdigest()[:16]


def has_newer_picture(dataset: Dataset, rows: np.ndarray, time_ns: int) -> np.ndarray:
    """A mark for each row. Results stored without a fingerprint of their pictures can be judged only by this."""
    marks = np.zeros(len(rows), bool)
    for position, source in pictures_of(dataset, rows):
        if source.file is None:
            continue
        try:
            marks[position] |= Path(source.file).stat().st_mtime_ns > time_ns
        except OSError:
            marks[position] = True
    return marks


def input_files(dataset: Dataset) -> Iterator[str | Path]:
    """Every file of rows, and every picture."""
    yield from (file.path for file in dataset.files)
    for _, source in pictures_of(dataset, np.arange(len(dataset))):
        if source.file:
            yield source.file
