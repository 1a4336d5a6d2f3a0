"""`tasks`, `build` and `check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mi_fast.cli import options
from mi_fast.cli.flag_groups import RowFlags
from mi_fast.cli.grouping import with_flag_groups
from mi_fast.runtime.console import print_table
from mi_fast.runtime.errors import UserError, suggestion

app = typer.Typer()


@app.command()
def tasks(
    name: Annotated[str | None, typer.Argument(help="Show this task, with its instructions.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the benchmark's tasks."""
    from mi_fast.benchmark.registry import TASKS

    if name is not None and name not in TASKS:
        raise UserError(f"there is no task {name!r}{suggestion(name, TASKS)}")
    chosen = [TASKS[name]] if name else list(TASKS.values())
    if as_json:
        print(json.dumps([asdict(task) for task in chosen], indent=2))
        return
    rows = [[task.name, task.group, task.split, task.source, task.metric, len(task.instructions)] for task in chosen]
    print_table(("name", "group", "split", "source", "metric", "instructions"), rows)
    if name:
        for index, instruction in enumerate(TASKS[name].instructions):
            print(f"{index}: {json.dumps(instruction, ensure_ascii=False)}")


@app.command()
def build(
    output: Annotated[Path, Option(help="Gets <split>/<task>.jsonl and a manifest.")],
    raw: Annotated[Path | None, Option(help="The folder of raw downloads.")] = None,
    tasks: Annotated[str | None, Option(help="Only these tasks, separated by commas.")] = None,
    natural_instructions: Annotated[Path | None, Option(help="A checkout of Natural Instructions.")] = None,
    cap: Annotated[int, Option(min=0, help="The most training rows of a task; 0 for no limit.")] = 10_000,
    test_cap: Annotated[int, Option(min=0, help="The most rows of a held-out task; 0 for no limit.")] = 0,
    valid_fraction: Annotated[float, Option(min=0, max=0.9, help="The share of images kept for validation.")] = 0.02,
    keep_overlap: Annotated[bool, Option("--keep-overlap", help="Keep training rows on held-out images.")] = False,
    seed: options.Seed = 0,
    workers: Annotated[int | None, Option(min=1, help="Datasets read at once. [default: by cores]")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn raw downloads into the benchmark's rows."""
    from mi_fast.benchmark import build

    report = build.build(
        raw,
        output,
        tasks=options.names(tasks),
        natural_instructions=natural_instructions,
        cap=cap or None,
        test_cap=test_cap or None,
        valid_fraction=valid_fraction,
        seed=seed,
        keep_overlap=keep_overlap,
        workers=workers,
        overwrite=overwrite,
    )
    build.print_report(report)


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
