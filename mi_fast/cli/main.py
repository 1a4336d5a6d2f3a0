"""The `mi-fast` command. Each subcommand imports what it needs when it runs, so that the light ones start at once."""

import io
import os
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from mi_fast.cli import benchmark, data, importing, inference, models, rendering, scoring, studies, training
from mi_fast.runtime.allocators import tune_allocators
from mi_fast.runtime.console import drop_pending, say, show
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import STANDARD_OUTPUT, naming
from mi_fast.runtime.launch import end_with_launcher, noting_failure

TRACEBACK_SWITCH = "MI_FAST_TRACEBACK"
_WAIT_FOR_FIRST_RANK_S = 10

app = typer.Typer(
    help="Train and evaluate multimodal instruction-following models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for commands in (training, inference, rendering, scoring, studies, data, benchmark, importing, models):
    app.add_typer(commands.app)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        show(f"mi-fast {version('mi-fast')}")
        raise typer.Exit


@app.callback()
def _own_flags(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Typer takes the flags that come before a subcommand from here."""


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        # If the shell has closed a stream, the next file to be opened would get its descriptor, and its output.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A task's name must not end a run in an ASCII locale.


def _explanation(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, UserError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"unexpected {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error} "
        f"(this is a fault in mi_fast; {TRACEBACK_SWITCH}=1 shows more)"
    )


def _report(error: Exception) -> None:
    """Says in one line what went wrong. Only a fault in mi_fast can be asked to show its traceback."""
    is_expected = isinstance(error, UserError | OSError)
    if not is_expected and os.environ.get(TRACEBACK_SWITCH):
        raise error
    if is_expected and os.environ.get("RANK", "0") != "0":
        # Most likely every rank has this fault. Rank 0 then reports it, and the launcher ends this one meanwhile.
        time.sleep(_WAIT_FOR_FIRST_RANK_S)
    try:
        sys.stdout.flush()
    except OSError:
        drop_pending(sys.stdout)
    say("error: " + " ".join(_explanation(error).splitlines()), every_rank=True)


def _run(arguments: Sequence[str]) -> None:
    try:
        app(arguments, prog_name="mi-fast", obj=arguments)
    except SystemExit:
        with naming(STANDARD_OUTPUT):
            sys.stdout.flush()  # Now, while a failure can still be reported.
        raise


@noting_failure()
def main(arguments: Sequence[str] | None = None) -> None:
    _prepare_streams()
    end_with_launcher()
    tune_allocators()
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:  # The reader has seen enough, as `head` has.
        drop_pending(sys.stdout)
        sys.exit(1)
    except Exception as error:
        _report(error)
        sys.exit(1)
