"""`import coco` and `import folder`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from mi_fast.cli import options
from mi_fast.models.families import DEFAULT_MODEL
from mi_fast.runtime.console import print_table, say, show

if TYPE_CHECKING:
    from mi_fast.importers.notes import Notes
    from mi_fast.importers.output import ImportFolder

app = typer.Typer()
_commands = typer.Typer(no_args_is_help=True, help="Turn labelled pictures into rows, with a split held out.")
app.add_typer(_commands, name="import")

Output = Annotated[Path, Option(help="A new folder for the rows. The pictures stay where they are.")]
TestFraction = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        help="Hold out this share of the pictures, whatever splits they have. "
        "[default: their own splits if there are several, else 0.2]",
    ),
]
KeepOverlap = Annotated[
    bool, Option("--keep-overlap", help="Keep the training pictures that have a copy in the source's valid or test.")
]


def _next_commands(output: "ImportFolder") -> list[str]:
    data = str(output.path)
    run = f"runs/{output.path.resolve().name}"
    is_trained = output.has_split("train")
    commands = [["check", data]]
    if is_trained:
        commands.append(["train", f"model={DEFAULT_MODEL}", f"data={data}", f"output={run}"])
    if output.has_split("test"):
        model = run if is_trained else DEFAULT_MODEL
        commands.append(["evaluate", "--model", model, "--data", data, "--output", f"{run}-test"])
    return [shlex.join(["mi-fast", *command]) for command in commands]


@contextmanager
def _importing(path: Path, overwrite: bool) -> Iterator[tuple["ImportFolder", "Notes"]]:
    """Yields the folder to add rows to. Then writes it, and says what it holds and what to run next."""
    from mi_fast.importers.holding_out import SPLITS
    from mi_fast.importers.notes import Notes
    from mi_fast.importers.output import ImportFolder

    output = ImportFolder(path, overwrite=overwrite)
    notes = Notes()
    try:
        yield output, notes
    finally:  # What was left out may be why nothing is left.
        for note in notes:
            say(note)
    output.write()

    splits = [split for split in SPLITS if output.has_split(split)]
    rows = [[task, *(f"{counts[split]:,}" for split in splits)] for task, counts in output.counts.items()]
    print_table(("task", *splits), rows)
    show(f"The rows are in {path}. Next:")
    for command in _next_commands(output):
        show(f"  {command}")


@_commands.command()
def coco(
    sources: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="COCO files, or the unpacked export of Roboflow, CVAT or Label Studio."),
    ],
    output: Output,
    images: Annotated[
        Path | None, Option(help="The pictures lie in or below this. [default: beside the file, or its annotations/]")
    ] = None,
    tasks: Annotated[
        str | None, Option(help="Only these tasks, separated by commas; region_generation is detection.")
    ] = None,
    test_fraction: TestFraction = None,
    keep_overlap: KeepOverlap = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Boxes and captions in COCO's format, as rows of the benchmark's tasks."""
    from mi_fast.importers.coco import import_coco
    from mi_fast.importers.holding_out import HoldOut

    hold_out = HoldOut(test_fraction=test_fraction, seed=seed, keep_overlap=keep_overlap)
    with _importing(output, overwrite) as (rows, notes):
        import_coco(sources, rows, images=images, tasks=options.names(tasks), hold_out=hold_out, notes=notes)


@_commands.command()
def folder(
    source: Annotated[
        Path,
        Argument(
            metavar="DIR",
            help="A folder for each class, or a metadata.csv or .jsonl; either may lie in train/, valid/ and test/.",
        ),
    ],
    output: Output,
    task: Annotated[
        str | None, Option(help="The task's name. [default: image_classification, image_caption or question_answering]")
    ] = None,
    instruction: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT",
            help="A wording of the task; repeat it. <OPTION> lists the classes, and <NAME> is that column.",
        ),
    ] = None,
    columns: Annotated[
        str | None, Option(help="Which column of the metadata holds what, such as image=photo,target=breed.")
    ] = None,
    answers: Annotated[
        Literal["classes", "text"] | None,
        Option(help="Whether the answers are options to choose from, or free text. [default: by the column]"),
    ] = None,
    test_fraction: TestFraction = None,
    keep_overlap: KeepOverlap = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Pictures with a class, a caption or an answer each, as rows of one task."""
    from mi_fast.data.row_settings import parse_columns
    from mi_fast.importers.folder import FolderTask, import_folder
    from mi_fast.importers.holding_out import HoldOut

    stated = FolderTask(name=task, instructions=instruction or (), answers=answers, columns=parse_columns(columns))
    hold_out = HoldOut(test_fraction=test_fraction, seed=seed, keep_overlap=keep_overlap)
    with _importing(output, overwrite) as (rows, notes):
        import_folder(source, rows, task=stated, hold_out=hold_out, notes=notes)
