"""`check`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mi_fast.cli.flag_groups import RowFlags
from mi_fast.cli.grouping import with_flag_groups

app = typer.Typer()


@app.command()
@with_flag_groups
def check(
    data: Annotated[Path, typer.Argument(help="A file of rows, or a folder of them.")],
    row_flags: RowFlags,
    model: Annotated[str | None, Option(help="Use this model's tokenizer, limits and templates.")] = None,
    no_targets: Annotated[bool, Option("--no-targets", help="The rows are for predict, and need no target.")] = False,
    lists_all: Annotated[bool, Option("--all", help="List every fault, not each kind once.")] = False,
) -> None:
    """Find every bad row and image, and describe each task with what blind guessing scores on it."""
    from mi_fast.benchmark.built_ins import BUILT_INS
    from mi_fast.data.check import check_data
    from mi_fast.data.splits import find_splits
    from mi_fast.models.families import family_of
    from mi_fast.models.ofa.tokens.row_rules import row_rules

    splits = find_splits(data)
    check_data(
        data,
        splits,
        built_ins=BUILT_INS,
        rules=family_of(model).row_rules(model) if model else row_rules(None),  # OFA is the default model.
        settings=row_flags.settings(),
        needs_target=not no_targets,
        lists_all=lists_all,
    )
