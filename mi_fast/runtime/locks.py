"""Keeps two processes from writing to one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mi_fast.runtime.errors import UserError

LOCK_FILE = ".lock"

_PATIENCE_S = 1


@contextmanager
def sole_user(
    folder: Path, *, when_taken: str = "another live process is writing to this folder", remove_file: bool = False
) -> Iterator[None]:
    """Makes a folder and locks it. The system frees the lock when its process ends, however that happens.

    A folder that cannot be locked is refused. `remove_file` is for one that should hold nothing but its results.
    """
    from filelock import FileLock, Timeout

    if folder.is_file():
        raise UserError(f"{folder}: is a file, and a folder is needed")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / LOCK_FILE
    if path.is_file() and path.stat().st_size:  # Locking would empty it.
        raise UserError(f"{path}: is another program's file; choose another output")

    try:
        lock = FileLock(path).acquire(timeout=_PATIENCE_S)
    except Timeout:
        raise UserError(f"{folder}: {when_taken}") from None
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.filename:  # It names its file and its cause already.
            raise
        raise UserError(
            f"{folder}: cannot be locked ({error}); choose an output on a file system that supports flock"
        ) from None
    with lock:
        try:
            yield
        finally:
            if remove_file:
                path.unlink(missing_ok=True)
