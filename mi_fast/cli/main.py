"""The `mi-fast` command. Each subcommand imports what it needs when it runs, so that the light ones start at once."""

import io
import os
import sys
import time
from collections.abc import Sequence

import typer

from mi_fast.cli import data, inference, models, studies, training
from mi_fast.runtime.allocators import tune_allocators
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.launch import end_with_launcher

app = typer.Typer(
    help="Train and evaluate multimodal instruction-following models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for commands in (training, inference, studies, data, models):
    app.add_typer(commands.app)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    end_with_launcher()
    tune_allocators()
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A task's name must not end a run in an ASCII locale.
    try:
        app(arguments, prog_name="mi-fast", obj=arguments)
    except (UserError, OSError) as error:
        if os.environ.get("RANK", "0") != "0":
            time.sleep(10)  # If rank 0 has the same fault, it says so, and the launcher ends this rank meanwhile.
        is_about_a_file = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if is_about_a_file else str(error)  # type: ignore[union-attr]
        print("error:", " ".join(message.splitlines()), file=sys.stderr)
        sys.exit(1)
