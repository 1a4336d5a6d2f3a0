"""Keeps what the frozen vision tower has made of each photo, so that it runs once a photo and not once a row.

The store is a file without a name. It takes no memory that the system cannot take back, and goes when the process
does, however that ends.
"""

import os
import pickle
import shutil
import tempfile
from pathlib import Path
from typing import IO, Generic, NamedTuple, TypeVar

from mi_fast.runtime.console import say

Entry = TypeVar("Entry")

_SHARE_OF_FREE_DISK = 0.5  # The rest is for checkpoints.
_GIGABYTE = 10**9


class _Extent(NamedTuple):
    start: int
    length: int


class FeatureCache(Generic[Entry]):
    """Once it is full it keeps what it has. Epochs are shuffled, so no later photo is worth more than an earlier one.

    `limit_gb` is for all of the `ranks` together, each of which has a cache of its own.
    """

    def __init__(self, folder: Path, limit_gb: float, ranks: int) -> None:
        self._folder = folder
        self._limit_bytes = limit_gb * _GIGABYTE / ranks
        self._ranks = ranks
        self._file: IO[bytes] | None = None
        self._extents: dict[bytes, _Extent] = {}
        self._used_bytes = 0
        self._is_full = limit_gb == 0

    def get(self, key: bytes) -> Entry | None:
        extent = self._extents.get(key)
        if self._file is None or extent is None:
            return None
        return pickle.loads(os.pread(self._file.fileno(), extent.length, extent.start))

    def add(self, key: bytes, entry: Entry) -> None:
        """The entry's tensors are on the CPU, and are no views of larger ones."""
        if self._is_full:
            return
        data = pickle.dumps(entry)
        try:
            is_stored = self._append(data)
        except OSError as error:
            self._stop(f"{self._folder} cannot take more ({error.strerror})")
            return
        if not is_stored:
            self._stop("more would pass feature_cache_gb, or half of the free disk")
            return
        self._extents[key] = _Extent(self._used_bytes, len(data))
        self._used_bytes += len(data)

    def _append(self, data: bytes) -> bool:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder, prefix=".", buffering=0)  # noqa: SIM115
            own_share_of_disk = _SHARE_OF_FREE_DISK * shutil.disk_usage(self._folder).free / self._ranks
            self._limit_bytes = min(self._limit_bytes, own_share_of_disk)
        if self._used_bytes + len(data) > self._limit_bytes:
            return False
        return os.pwrite(self._file.fileno(), data, self._used_bytes) == len(data)

    def _stop(self, reason: str) -> None:
        self._is_full = True
        say(
            f"The features of {len(self._extents):,} photos are kept in {self._used_bytes / _GIGABYTE:.2f} GB, and "
            f"{reason}. Those of other photos are computed at each use."
        )
