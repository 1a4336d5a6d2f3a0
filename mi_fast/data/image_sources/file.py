"""A picture that is a file on disk."""

import os
import stat
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mi_fast.data.picture_fields import MAX_PATH_CHARS, is_printed_picture, is_url
from mi_fast.runtime.errors import UserError, brief
from mi_fast.schema.images import ImageSource

MAX_FILE_BYTES = 512 << 20


def not_a_picture(written: object) -> UserError:
    if is_printed_picture(written):
        return UserError("image: holds a picture's bytes as Python prints them; save the rows as Parquet, not as text")
    return UserError(f"image: expected one picture or the path of one file, not {brief(written)}")


def _as_on_disk(folder: str, name: str) -> str:
    """macOS stores é as e and an accent, and most programs as one character. Both look alike, and mean one file."""
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    paths = [os.path.join(folder, spelling) for spelling in dict.fromkeys(spellings)]  # noqa: PTH118
    as_written = paths[0]
    if len(paths) == 1:
        return as_written
    return next(filter(os.path.exists, paths), as_written)


def find_path(written: str | os.PathLike, folder: str) -> str:
    """Where a picture's path leads. A URL stays as it is, to be refused by name when it is read."""
    name = str(written)
    if is_printed_picture(written) or not name or "\0" in name or len(name) > MAX_PATH_CHARS:
        raise not_a_picture(written)
    if is_url(name):
        return name
    name = name.replace("\\", "/")
    if name.isascii():
        return os.path.join(folder, name)  # noqa: PTH118 (pathlib is too slow for every row)
    return _as_on_disk(folder, name)


@dataclass(frozen=True, slots=True)
class ImageFile(ImageSource):
    path: str

    @classmethod
    def accepts(cls, written: object) -> bool:
        return isinstance(written, (str, os.PathLike))

    @classmethod
    def from_written(cls, written: Any, folder: str, *, upright: bool) -> Self:
        return cls(find_path(written, folder), upright=upright)

    def __fspath__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return self.path

    @property
    def file(self) -> str:
        return self.path

    def to_json(self) -> str:
        return str(Path(self.path).absolute())

    def check(self) -> None:
        if is_url(self.path):
            raise ValueError("URLs are not fetched; download the picture, and give its path")
        status = Path(self.path).stat()
        if stat.S_ISDIR(status.st_mode):
            raise ValueError("is a folder")
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MB")

    def read(self) -> bytes:
        self.check()
        return Path(self.path).read_bytes()
