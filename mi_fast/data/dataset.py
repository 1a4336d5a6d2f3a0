"""Rows that stay on disk, and are read and parsed one at a time."""

import os
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from mi_fast.data import formats
from mi_fast.data.columns import Columns, check_columns
from mi_fast.data.formats import Report, fail
from mi_fast.data.image_sources import find_image
from mi_fast.data.image_sources.embedded import EmbeddedPicture
from mi_fast.data.indexing import IndexedFile, Indexer, head_of, stamp_of
from mi_fast.data.instructions import Instructions, SavedTasks
from mi_fast.data.row_files import RowFile
from mi_fast.data.row_settings import RowSettings
from mi_fast.data.rows import RowParser, decide_for_text, has_text_answers
from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, located
from mi_fast.schema.images import ImageSource
from mi_fast.schema.rows import Record, Row
from mi_fast.schema.splits import SPLITS
from mi_fast.schema.tasks import BuiltIns


class Dataset:
    """The rows of `paths`, in order. `Indexer` says what the other arguments mean."""

    def __init__(
        self,
        paths: Sequence[Path],
        parser: RowParser,
        report: Report = fail,
        *,
        columns: Columns | None = None,
        shards_apart: bool = False,
    ) -> None:
        indexer = Indexer(parser, columns or {}, report, shards_apart=shards_apart)
        for path in paths:
            indexer.add(path)
        self.parser = parser
        self.files = indexer.files
        self.dropped = indexer.dropped
        self.fingerprint = indexer.digest.hexdigest()[:16]
        self.task_names = indexer.index.task_names
        self._built_ins = parser.built_ins
        self._index = indexer.index
        self._spool = indexer.spool
        self._first_rows = [file.first_row for file in self.files]
        self._answers_in_text: dict[str, bool] = {}
        for reason, count in self.dropped.items():
            say(f"Dropped {count:,} of {self._built_ins.name}'s rows: {reason}")

    def __len__(self) -> int:
        return len(self._index)

    def _file(self, index: int) -> IndexedFile:
        return self.files[bisect_right(self._first_rows, index) - 1]

    def _open(self, file: IndexedFile) -> int:
        """A descriptor to close. None is kept open, since there can be more files than descriptors."""
        if file.is_converted and self._spool:
            return os.dup(self._spool.fileno())
        descriptor = os.open(file.path, os.O_RDONLY)
        if stamp_of(os.fstat(descriptor)) != file.stamp:
            os.close(descriptor)
            raise UserError("the file changed while it was being read")
        return descriptor

    def _read(self, file: IndexedFile, index: int) -> bytes:
        descriptor = self._open(file)
        try:
            return os.pread(descriptor, self._index.sizes[index], self._index.offsets[index])
        finally:
            os.close(descriptor)

    def lines(self, rows: np.ndarray) -> Iterator[bytes]:
        """Each row's JSON. Quickest if the rows are sorted."""
        for file, indices in groupby(rows.tolist(), self._file):
            with located(file.path):
                descriptor = self._open(file)
            try:
                for index in indices:
                    yield os.pread(descriptor, self._index.sizes[index], self._index.offsets[index])
            finally:
                os.close(descriptor)

    def place(self, index: int) -> str:
        return f"{self._file(index).path}:{self._index.line_numbers[index]}"

    def shared_keys(self) -> list[Record]:
        """What `lines` leaves out, because all the rows of a file have it. Shards that agree count as one."""
        return [shared for shared, _ in groupby(file.shared for file in self.files) if shared]

    def _record(self, file: IndexedFile, index: int) -> Record:
        record = formats.parse_line(self._read(file, index))
        return record | file.shared if file.shared else record

    def record(self, index: int) -> Record:
        with located(self.place(index)):
            return self._record(self._file(index), index)

    def _parsed(self, index: int) -> Row:
        file = self._file(index)
        place = f"{file.path}:{self._index.line_numbers[index]}"
        with located(place):
            return self.parser.parse(self._record(file, index), place, file.folder, file.unnamed_task)

    def __getitem__(self, index: int) -> Row:
        row = self._parsed(index)
        if row.is_undecided and self._has_text_answers(row.task):
            decide_for_text(row)
        return row

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def _sound_rows(self, task: str) -> Iterator[Row]:
        """To learn what a task is like. A bad row is reported when its own turn comes."""
        for index in self._all_rows_by_task[task]:
            try:
                yield self._parsed(int(index))
            except UserError:
                continue

    def _has_text_answers(self, task: str) -> bool:
        if task not in self._answers_in_text:
            self._answers_in_text[task] = has_text_answers(self._sound_rows(task))
        return self._answers_in_text[task]

    def text_task_names(self) -> list[str]:
        """The tasks that are of Natural Instructions."""
        names = []
        for task in filter(self._built_ins.is_text_task, self.task_names):
            first = next(self._sound_rows(task), None)
            if first and first.is_text_task:
                names.append(first.task)
        return names

    def size_hint(self, index: int) -> tuple[int, bool]:
        """The row's bytes, and whether it has an image, without reading it."""
        return self._index.sizes[index], bool(self._index.has_image[index])

    @cached_property
    def _all_rows_by_task(self) -> dict[str, np.ndarray]:
        return self.rows_by_task()

    def rows_by_task(self, rows: np.ndarray | None = None) -> dict[str, np.ndarray]:
        if rows is None:
            rows = np.arange(len(self), dtype=np.int32)
        return self._index.group_by_task(rows)

    def find_image(self, index: int, written: object) -> ImageSource:
        """The source of a picture that is written in this row."""
        return find_image(written, self.parser.image_root or self._file(index).folder)

    def _written_images(self, rows: np.ndarray) -> Iterator[tuple[int, object]]:
        for index, line in zip(rows.tolist(), self.lines(rows)):
            written = head_of(line).image if self._index.has_image[index] else None
            yield index, written

    def images(self, rows: np.ndarray) -> Iterator[ImageSource | None]:
        """Each row's `image`, without parsing the rest of it. So its `orientation` is not heeded."""
        for index, written in self._written_images(rows):
            with located(self.place(index)):
                image = None if written is None else self.find_image(index, written)
            yield image

    def image_keys(self, rows: np.ndarray) -> np.ndarray:
        """A number that rows share if they spell their image alike, wherever the data lies. Other rows have their own.

        Runs of the first release held out rows by these numbers, so they must stay as they are.
        """
        root = os.path.commonpath([file.path.parent.absolute() for file in self.files])
        folders = {file: "" if self.parser.image_root else os.path.relpath(file.folder, root) for file in self.files}
        keys = np.empty(len(rows), np.uint32)
        first_uses: dict[int, int] = {}
        for slot, (index, written) in enumerate(self._written_images(rows)):
            if EmbeddedPicture.accepts(written):  # In the order of their file, which some can only be read fast in.
                keys[slot] = first_uses.setdefault(hash(find_image(written)), index)
                continue
            if written is None:
                name = str(index)
            else:
                path = os.path.join(folders[self._file(index)], str(written).replace("\\", "/"))  # noqa: PTH118
                name = os.path.normpath(path)
            keys[slot] = zlib.crc32(os.fsencode(name))
        return keys


def _instruction_folders(data: Path, files: Sequence[Path]) -> list[Path]:
    """Where an instructions.yaml applies to these files. A later one overrides an earlier one."""
    own_folders = [path.parent for path in files]
    # A file inside a split's folder also sees the instructions beside that folder.
    folders = [folder.parent for folder in own_folders if folder.name in SPLITS]
    if data.is_dir():
        folders.append(data)
    return folders + own_folders


def open_dataset(
    data: Path,
    files: Sequence[Path],
    *,
    built_ins: BuiltIns,
    settings: RowSettings | None = None,
    saved: SavedTasks | None = None,
    task_names: bool = False,
    needs_target: bool = True,
    shards_apart: bool = False,
    report: Report = fail,
) -> Dataset:
    """`files` are those of `data` to read. `saved` holds the model's own templates."""
    settings = settings or RowSettings()
    image_root = settings.image_root
    if image_root and not image_root.is_dir():
        raise UserError(f"{image_root}: no such folder, so it cannot be the image root")
    wording = Instructions(built_ins, settings.instructions, folders=_instruction_folders(data, files), saved=saved)
    root = str(image_root) if image_root else None
    parser = RowParser(
        wording, root, instruction=settings.instruction, task_names=task_names, needs_target=needs_target
    )
    if settings.columns:
        names = (names for path in files for names in RowFile(path, settings.columns, fail).column_names())
        check_columns(settings.columns, names, needs_target=needs_target)

    has_faults = False

    def note(error: UserError) -> None:
        nonlocal has_faults
        has_faults = True
        report(error)

    # A dataset stops at the first fault only if it is handed `fail` itself.
    each_fault = fail if report is fail else note
    dataset = Dataset(files, parser, each_fault, columns=settings.columns, shards_apart=shards_apart)
    if not len(dataset) and not has_faults:
        report(UserError(f"{data}: has no rows"))
    wording.check_names(dataset.task_names)
    return dataset
