"""`render`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from mi_fast.cli import options
from mi_fast.cli.flag_groups import RowFlags
from mi_fast.cli.grouping import with_flag_groups
from mi_fast.cli.measuring import TEST_SPLITS
from mi_fast.models.chat.box_conventions import CONVENTION_HELP, DEFAULT_CONVENTION, ConventionName
from mi_fast.runtime.errors import UserError
from mi_fast.schema.splits import Split

app = typer.Typer()


@app.command()
@with_flag_groups
def render(
    *,
    data: Annotated[Path, Option(help="A file of rows, or a folder of them.")],
    output: Annotated[
        Path | None,
        Option(
            help="The JSONL file to write. Pictures that are embedded, rotated or not plain JPEG or PNG are written "
            "to NAME_images/ beside it. [default: standard output, with data: URIs for those]"
        ),
    ] = None,
    line_format: Annotated[
        Literal["prompts", "messages"],
        Option(
            "--format",
            help="prompts: a line for each row and instruction; add a `prediction` to each, and give the file to "
            "`score --data`. messages: training conversations, as TRL reads them.",
        ),
    ] = "prompts",
    split: Annotated[
        Split | None, Option(help="Of a folder with splits. [default: test and text_test; for messages, train]")
    ] = None,
    tasks: options.TestTasks = None,
    max_rows_per_task: Annotated[int | None, Option(min=1, help="A seeded sample of each task.")] = None,
    every_instruction: Annotated[
        bool,
        Option("--every-instruction", help="For messages: a conversation for each instruction, not for one drawn."),
    ] = False,
    box_convention: Annotated[ConventionName, Option(help=CONVENTION_HELP)] = DEFAULT_CONVENTION,
    row_flags: RowFlags,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Write finished prompts or conversations, for any other model or trainer."""
    from mi_fast.benchmark.built_ins import BUILT_INS
    from mi_fast.data.dataset import open_dataset
    from mi_fast.data.splits import files_for
    from mi_fast.evaluation.evaluate import select_rows
    from mi_fast.evaluation.rendering import Rendering
    from mi_fast.models.chat.codec import ChatCodec

    is_for_training = line_format == "messages"
    if every_instruction and not is_for_training:
        raise UserError("--every-instruction goes with --format messages; prompts always have every instruction")
    usual_splits = ("train",) if is_for_training else TEST_SPLITS
    files = files_for(data, [split] if split else usual_splits)
    dataset = open_dataset(
        data, files, settings=row_flags.settings(), built_ins=BUILT_INS, needs_target=is_for_training
    )
    rows = select_rows(dataset, options.names(tasks), max_rows_per_task, seed)
    rendering = Rendering(dataset, rows, ChatCodec(box_convention), output, overwrite=overwrite)
    if is_for_training:
        rendering.write_messages(seed=seed, every_wording=every_instruction)
    else:
        rendering.write_prompts()
