"""What commands show: results on standard output; notices and progress on standard error."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

SECONDS_BETWEEN_LOG_LINES = 15


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str, *, every_rank: bool = False) -> None:
    if every_rank or _is_first_rank():
        print(message, file=sys.stderr, flush=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Cells are shown as they are, never read as markup. In a log, no cell is wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if not _is_first_rank():
        return
    table = Table(title=title and Text(title), title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 400).print(table, "")


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(count=1, note=None)`: a bar on a terminal, a plain line now and then in a log."""
    if sys.stderr.isatty() and _is_first_rank():
        from rich import progress as bars
        from rich.console import Console

        text = [bars.TextColumn(field, markup=False) for field in ("{task.description}", "{task.fields[note]}")]
        columns = text[0], bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), text[1]
        with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(label, total=total, completed=done, note="")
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
