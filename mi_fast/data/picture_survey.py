"""Decodes many pictures to see that they can be, in memory that does not grow with the number of cores."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from mi_fast.data.pictures import ImageError, open_picture, verify_picture
from mi_fast.schema.geometry import Size
from mi_fast.schema.images import ImageSource

_MAX_THREADS = 8
# The allocator keeps each thread's largest picture, so large ones have a few threads of their own.
_LARGE_THREADS = 2
_LARGE_PIXELS = 4_000_000


class PictureSurvey(AbstractContextManager):
    """Each picture is decoded once."""

    def __init__(self) -> None:
        self.damaged: set[str] = set()
        self._found: dict[ImageSource, Size | str] = {}  # A fault is kept as text: an error would keep the file alive.
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
        self._large_threads = ThreadPoolExecutor(_LARGE_THREADS)

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._large_threads.shutdown(cancel_futures=True)

    def _size_or_fault(self, source: ImageSource) -> Size | str:
        try:
            picture = open_picture(source)
            width, height = picture.size
            if width * height > _LARGE_PIXELS:
                self._large_threads.submit(verify_picture, picture).result()
            else:
                verify_picture(picture)
        except ImageError as error:
            return str(error)
        if picture.is_damaged:
            self.damaged.add(picture.name)
        return picture.size

    def add(self, sources: Iterable[ImageSource]) -> None:
        new = [source for source in dict.fromkeys(sources) if source not in self._found]
        self._found.update(zip(new, self._threads.map(self._size_or_fault, new)))

    def size(self, source: ImageSource) -> Size:
        """Raises the picture's fault, if it has one."""
        if source not in self._found:
            self.add([source])
        found = self._found[source]
        if isinstance(found, str):
            raise ImageError(found)
        return found
