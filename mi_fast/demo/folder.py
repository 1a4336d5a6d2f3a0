"""Replaces the scenes in a demo's folder, and never a file that the user has added or changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mi_fast.demo.stamp import STAMP_FILE, UNFINISHED_STAMP
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import checksum_of, has_checksum, read_json_object, remove, write_json
from mi_fast.runtime.outputs import check_all_ours

SUBFOLDERS = ("raw", "data")

_STAGING = ".mi-fast-demo"
_CHECKSUMS_FILE = ".mi-fast-demo-files.json"


def check_replaceable(folder: Path) -> None:
    """Every file of the earlier scenes must be as it was drawn."""
    checksums = read_json_object(folder / _CHECKSUMS_FILE)
    if not checksums and any((folder / name).exists() for name in SUBFOLDERS):
        raise UserError(
            f"{folder}: holds other scenes, with no list to tell their files from yours; choose another folder"
        )

    def is_ours(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        return has_checksum(path, checksums.get(name))

    for name in SUBFOLDERS:
        check_all_ours(folder / name, is_ours)


@contextmanager
def replacing_scenes(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder in which to make the SUBFOLDERS, and then moves them into `folder`.

    An interruption leaves only that hidden folder, or files that the list of checksums knows.
    """
    staging = folder / _STAGING
    remove(staging)
    try:
        yield staging
        check_replaceable(folder)
        write_json(folder / STAMP_FILE, UNFINISHED_STAMP)
        for name in SUBFOLDERS:
            remove(folder / name)
        write_json(folder / _CHECKSUMS_FILE, _checksums_under(staging))
        for name in SUBFOLDERS:
            (staging / name).rename(folder / name)
    finally:
        remove(staging)


def _checksums_under(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum_of(path) for path in files}
