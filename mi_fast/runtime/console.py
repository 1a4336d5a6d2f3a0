"""What commands show: results on standard output; notices and progress on standard error."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from mi_fast.runtime.errors import printable, readable
from mi_fast.runtime.files import STANDARD_OUTPUT, naming

SECONDS_BETWEEN_LOG_LINES = 15

_LOG_COLUMNS = 400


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


@contextmanager
def outlasting_the_log() -> Iterator[None]:
    """For long work whose results are files: a closed pipe or a full log disk does not end it, whoever prints."""
    with (
        redirect_stdout(cast(TextIO, sys.stdout and _Forgiving(sys.stdout))),
        redirect_stderr(cast(TextIO, sys.stderr and _Forgiving(sys.stderr))),
    ):
        yield


def say(message: str, *, every_rank: bool = False) -> None:
    """A notice. No work ends because one could not be shown."""
    if sys.stderr and (every_rank or _is_first_rank()):
        _Forgiving(sys.stderr).write(readable(message) + "\n")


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
    table = Table(title=title and plain(title), title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        table.add_column(plain(column), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    with naming(STANDARD_OUTPUT):
        Console(width=None if sys.stdout.isatty() else _LOG_COLUMNS).print(table, "")


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(count=1, note=None)`: a bar on a terminal, a plain line now and then in a log."""
    if sys.stderr and sys.stderr.isatty() and _is_first_rank():
        from rich import progress as bars
        from rich.console import Console

        text = [bars.TextColumn(field, markup=False) for field in ("{task.description}", "{task.fields[note]}")]
        columns = text[0], bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), text[1]
        with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(printable(label), total=total, completed=done, note="")
            yield lambda count=1, note=None: bar.update(task, advance=count, **({"note": note} if note else {}))
        return
    shown_at, last_note = time.monotonic(), ""

    def advance(count: int = 1, note: str | None = None) -> None:
        nonlocal done, shown_at, last_note
        done, last_note = done + count, note or last_note
        if time.monotonic() - shown_at >= SECONDS_BETWEEN_LOG_LINES:
            shown_at = time.monotonic()
            say(f"{label}: {done:,}/{total:,} {last_note}".rstrip())

    yield advance
