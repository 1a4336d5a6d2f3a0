"""A file of rows in any form, as records in our own: columns renamed, labels named, pictures left where they lie."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

from mi_fast.data import formats
from mi_fast.data.cells import read_cells
from mi_fast.data.class_labels import ClassLabels
from mi_fast.data.columns import Columns, renamed
from mi_fast.data.formats import Report
from mi_fast.data.in_place.record_cache import RecordCache
from mi_fast.data.in_place.references import Referrer
from mi_fast.data.in_place.search import Finder, LineFinder, RowGroupFinder, TableFinder
from mi_fast.data.ofa_tables import layout_of, picture_place
from mi_fast.data.parquet import features_of, reading_parquet, row_groups
from mi_fast.data.tables import cells_of_one_line
from mi_fast.data.wrong_places import check_first_record
from mi_fast.runtime.console import progress
from mi_fast.runtime.errors import UserError, located
from mi_fast.schema.rows import Record

_MEGABYTES_WORTH_PROGRESS = 1000
_ROWS_TO_SHOW_A_PICTURE = 1000  # A file that starts with this many rows without one is taken for text, and not cached.


def _cells_between_tabs(line: bytes) -> list[str]:
    try:
        return cells_of_one_line(line.decode())
    except UnicodeDecodeError:
        raise UserError(formats.NOT_UTF8) from None


def _first_cells_without_header(path: Path, kind: str) -> list[str] | None:
    """None unless it is a TSV file whose first line holds a picture."""
    if kind != "tsv":
        return None
    with formats.reading_gzip(path):
        _, _, line = next(formats.lines(path), (0, 0, b""))
    cells = cells_of_one_line(line.decode(errors="replace"))
    return None if picture_place(cells) is None else cells


def _numbered(cells: Sequence[str]) -> dict[str, str]:
    """The columns of a file without a header are called 1, 2 and so on."""
    return {str(number): cell for number, cell in enumerate(cells, start=1)}


class RowFile:
    """A fault in one row goes to `report`. One that hides the rest of the file is raised."""

    def __init__(self, path: Path, columns: Columns, report: Report) -> None:
        self._path = path
        self._absolute = str(path.absolute())
        self._columns = columns
        self._report = report
        self._has_faults = False
        self._kind = formats.format_of(path)
        self._first_cells = _first_cells_without_header(path, self._kind)
        self._features = features_of(path) if self._kind == "parquet" else {}
        self._labels = ClassLabels(self._features, columns)
        self.shared = self._labels.shared  # Keys that every record has, and that `records` leaves out.
        self._picture_bytes = 0
        self.has_pictures = False  # Whether any lie inside it. Known once `records` has ended.

    def column_names(self) -> Iterator[Iterable[str]]:
        """As the file has them: once if all rows have the same, and else for each row."""
        if self._kind == "parquet":
            yield self._features
        elif self._first_cells:
            yield _numbered(self._first_cells) if self._has_numbered_columns else self._ofa_keys()
        elif formats.is_table(self._path):
            yield formats.header_of(self._path)
        else:
            yield from (record for _, record in formats.records(self._path, report=lambda fault: None))

    @property
    def _has_numbered_columns(self) -> bool:
        return any(column.isdecimal() for column in self._columns.values())

    def _ofa_keys(self) -> Iterable[str]:
        assert self._first_cells
        with located(f"{self._path}:1"):
            return layout_of(self._first_cells)(self._first_cells)

    def records(self) -> Generator[tuple[int, Record], None, None]:
        """Each with its line, or for Parquet the number of its row."""
        cache = RecordCache(self._absolute, self._columns)
        if remembered := cache.read():
            self.has_pictures = True
            yield from remembered
            return
        try:
            for count, (number, record) in enumerate(self._read_showing_progress()):
                if not count:
                    check_first_record(self._path, record)
                if count == _ROWS_TO_SHOW_A_PICTURE and not self.has_pictures:
                    cache.give_up()
                cache.add(number, record)
                yield number, record
            if self.has_pictures and not self._has_faults:
                cache.keep()
        finally:
            cache.give_up()

    def _note(self, fault: UserError) -> None:
        self._has_faults = True
        self._report(fault)

    def _read_showing_progress(self) -> Iterator[tuple[int, Record]]:
        megabytes = self._path.stat().st_size >> 20
        if megabytes < _MEGABYTES_WORTH_PROGRESS:
            yield from self._read()
            return
        shown = 0
        with progress(f"Finding the pictures in {self._path.name}, in MB", megabytes) as advance:
            for numbered in self._read():
                yield numbered
                if (done := min(self._picture_bytes >> 20, megabytes)) > shown:
                    advance(done - shown)
                    shown = done

    def _read(self) -> Iterator[tuple[int, Record]]:
        if self._kind == "parquet":
            return self._parquet()
        if self._first_cells:
            return self._without_header(self._first_cells)
        return self._table() if formats.is_table(self._path) else self._json()

    def _with_references(self, number: int, record: Record, finder: Finder) -> tuple[int, Record]:
        referrer = Referrer(self._absolute, number, None if formats.is_gzip(self._path) else finder)
        record = referrer.with_references(record)
        self._picture_bytes += referrer.picture_bytes
        self.has_pictures = self._picture_bytes > 0
        return number, record

    def _parquet(self) -> Iterator[tuple[int, Record]]:
        number = 0
        with reading_parquet(self._path):
            for group, rows in row_groups(self._path):
                finder = RowGroupFinder(self._absolute, group)
                for row in rows:
                    number += 1
                    try:
                        record = self._labels.named(renamed(row, self._columns) if self._columns else row)
                    except UserError as fault:
                        self._note(UserError(f"{self._path}:{number}: {fault}"))
                        continue
                    yield self._with_references(number, record, finder)

    def _table(self) -> Iterator[tuple[int, Record]]:
        finder = TableFinder(self._absolute, self._path.stat().st_size)
        for number, record in formats.records(self._path, self._note, self._columns):
            yield self._with_references(number, record, finder)

    def _json(self) -> Iterator[tuple[int, Record]]:
        for number, offset, text in formats.json_rows(self._path):
            try:
                record = formats.parse_line(text)
            except UserError as fault:
                self._note(UserError(f"{self._path}:{number}: {fault}"))
                continue
            if self._columns:
                record = renamed(record, self._columns)
            yield self._with_references(number, record, LineFinder(text, offset))

    def _named_by_number(self, cells: Sequence[str]) -> Record:
        """Only the columns that were asked for."""
        named = renamed(_numbered(cells), self._columns)
        return read_cells({key: named[key] for key in self._columns if key in named}, typed=set())

    def _without_header(self, first_cells: Sequence[str]) -> Iterator[tuple[int, Record]]:
        with located(f"{self._path}:1"):
            layout = self._named_by_number if self._has_numbered_columns else layout_of(first_cells)
        with formats.reading_gzip(self._path):
            for number, offset, line in formats.lines(self._path):
                try:
                    cells = _cells_between_tabs(line)
                    if len(cells) != len(first_cells):
                        raise UserError(f"{len(cells)} cells, and the first line has {len(first_cells)}")
                    record = layout(cells)
                except UserError as fault:
                    self._note(UserError(f"{self._path}:{number}: {fault}"))
                    continue
                if self._columns and not self._has_numbered_columns:
                    record = renamed(record, self._columns)
                yield self._with_references(number, record, LineFinder(line, offset))
