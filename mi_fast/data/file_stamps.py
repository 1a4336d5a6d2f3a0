"""How the caches of what was learnt from a file know that it is still the same."""

import hashlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

SETTLING_NS = 2 * 10**9  # A file system's clock may be this coarse, so a newer file could change under one stamp.


class FileStatus(NamedTuple):
    stamp: int  # Any write changes it.
    size: int
    changed_ns: int


def cache_folder() -> Path:
    """Losing anything in it only costs time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "mi_fast"  # noqa: PTH111


def short_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


_NO_FILE = FileStatus(0, 0, 0)


def file_status(path: str) -> FileStatus:
    """All 0 for what is not a file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (hot path)
    except (OSError, ValueError):
        return _NO_FILE
    if not stat.S_ISREG(status.st_mode):
        return _NO_FILE
    facts = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return FileStatus(short_hash(repr(facts).encode()), status.st_size, status.st_ctime_ns)
