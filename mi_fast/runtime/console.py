"""What commands show: results on standard output; notices and progress on standard error.

A program can take the notices and the progress for itself, by adding a handler to the logger named "mi_fast".
"""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from mi_fast.runtime.errors import printable, readable
from mi_fast.runtime.files import STANDARD_OUTPUT, naming

SECONDS_BETWEEN_LOG_LINES = 15

_LOG_COLUMNS = 400

_logger = logging.getLogger("mi_fast")
if _logger.level == logging.NOTSET:  # It would otherwise take the root's level, which hides notices by default.
    _logger.setLevel(logging.INFO)


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def drop_pending(stream: TextIO) -> None:
    """Empties the buffer of a stream that cannot be written. Python would fail on it again when it exits."""
    with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        descriptor = stream.fileno()
        original = os.dup(descriptor)
        try:
            os.dup2(nowhere.fileno(), descriptor)
            stream.flush()
        finally:
            os.dup2(original, descriptor)  # A full disk may have room again later.
            os.close(original)


class _Forgiving:
    """A stream that loses what it cannot write."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            drop_pending(self._stream)
        return len(text)

    def flush(self) -> None:
        self.write("")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _forgiving(stream: TextIO | None) -> TextIO | None:
    """A standard stream is None if the shell has closed it."""
    return None if stream is None else cast(TextIO, _Forgiving(stream))


@contextmanager
def outlasting_the_log() -> Iterator[None]:
    """For long work whose results are files: a closed pipe or a full log disk does not end it, whoever prints."""
    with redirect_stdout(_forgiving(sys.stdout)), redirect_stderr(_forgiving(sys.stderr)):
        yield


def _notices_go_to_stderr() -> bool:
    """The root logger's handlers do not count: some libraries add one as they are imported."""
    return sys.stderr is not None and not _logger.handlers and _logger.level <= logging.INFO


def say(message: str, *, every_rank: bool = False) -> None:
    """A notice. No work ends because one could not be shown."""
    if not (every_rank or _is_first_rank()):
        return
    if _notices_go_to_stderr():
        _Forgiving(sys.stderr).write(readable(message) + "\n")
    elif _logger.handlers:
        _logger.info(readable(message), stacklevel=2)


def show(text: str) -> None:
    """A line of a command's result."""
    with naming(STANDARD_OUTPUT):
        print(printable(text), flush=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Cells are shown as they are, never read as markup. In a log, no cell is wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def plain(cell: object) -> Text:
        return Text("" if cell is None else printable(str(cell)))

    if not _is_first_rank() or not sys.stdout:
        return
    table = Table(title=plain(title) if title else None, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        table.add_column(plain(column), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    with naming(STANDARD_OUTPUT):
        Console(width=None if sys.stdout.isatty() else _LOG_COLUMNS).print(table, "")


def progress(label: str, total: int, done: int = 0) -> AbstractContextManager[Callable[..., None]]:
    """Yields `advance(count=1, note=None, is_news=False)`: a bar on a terminal, and plain lines in a log.

    A log gets a line now and then, and at once for news.
    """
    if _notices_go_to_stderr() and sys.stderr.isatty() and _is_first_rank():
        return _progress_bar(label, total, done)
    return _progress_lines(label, total, done)


@contextmanager
def _progress_bar(label: str, total: int, done: int) -> Iterator[Callable[..., None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        transient=True,
    )
    with bar:
        task = bar.add_task(printable(label), total=total, completed=done, note="")

        def advance(count: int = 1, note: str | None = None, *, is_news: bool = False) -> None:
            if note:
                bar.update(task, note=note)
            bar.update(task, advance=count)

        yield advance


@contextmanager
def _progress_lines(label: str, total: int, done: int) -> Iterator[Callable[..., None]]:
    shown_at = time.monotonic()
    last_note = ""

    def advance(count: int = 1, note: str | None = None, *, is_news: bool = False) -> None:
        nonlocal done, shown_at, last_note
        done += count
        last_note = note or last_note
        if is_news or time.monotonic() - shown_at >= SECONDS_BETWEEN_LOG_LINES:
            shown_at = time.monotonic()
            say(f"{label}: {done:,}/{total:,} {last_note}".rstrip())

    yield advance
