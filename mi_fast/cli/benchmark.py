"""`datasets`, `tasks` and `build`."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mi_fast.cli import options
from mi_fast.runtime.console import print_table, show
from mi_fast.runtime.errors import UserError, suggestion
from mi_fast.schema.tasks import TaskSpec
from mi_fast.schema.templates import Template

app = typer.Typer()

_ABOUT_DATASETS = (
    "Paths start at the raw folder. `mi-fast datasets NAME` shows the other places where a file is looked for.\n"
    "No address has been fetched. An unchecked one was not found in the dataset's own repository either.\n"
    "What a dataset 'also trains on' is its own split for evaluation; `build --train-splits-only` leaves it out."
)


@app.command()
def datasets(
    name: Annotated[str | None, typer.Argument(help="Only this one, with every place its files may lie in.")] = None,
    raw: Annotated[Path | None, Option(help="Say which files this folder of raw downloads has and lacks.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the benchmark's datasets: where to get each, its files and its tasks."""
    from mi_fast.benchmark.catalog import DATASETS
    from mi_fast.benchmark.inventory import holding, print_holding

    if raw and not raw.is_dir():
        raise UserError(f"{raw}: no such folder")
    chosen = [known for known in DATASETS if name is None or known.casefold() == name.casefold()]
    if name is not None and not chosen:
        raise UserError(f"there is no dataset {name!r}{suggestion(name, DATASETS)}")
    holdings = [holding(known, raw) for known in chosen]
    if as_json:
        show(json.dumps([asdict(held) for held in holdings], indent=2))
        return
    for held in holdings:
        print_holding(held, shows_other_places=name is not None)
    show(_ABOUT_DATASETS)
    if raw:
        counts = Counter(held.status for held in holdings)
        show(f"In {raw}: " + ", ".join(f"{count} {status}" for status, count in counts.most_common()) + ".")


def _slots(task: TaskSpec) -> str:
    return ", ".join(sorted(Template.parse(task.instructions[0]).slots))


def _metrics(task: TaskSpec) -> str:
    return ", ".join((task.metric, *task.other_metrics))


def _print_task(task: TaskSpec) -> None:
    from mi_fast.benchmark.inventory import print_facts

    facts = {
        "group": task.group,
        "cluster": task.cluster,
        "split": task.split,
        "source": task.source,
        "derivation": task.derivation,
        "official rows": " or ".join(f"{rows:,}" for rows in task.official_rows),
        "slots": _slots(task),
        "output": task.output,
        "metrics": _metrics(task),
    }
    print_facts(f"{task.name}: {task.title}", [(label, value) for label, value in facts.items() if value])
    for index, instruction in enumerate(task.instructions):
        show(f"{index}: {json.dumps(instruction, ensure_ascii=False)}")


@app.command()
def tasks(
    name: Annotated[str | None, typer.Argument(help="Show how this task is derived, and its instructions.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the benchmark's tasks. A task's first metric is its headline."""
    from mi_fast.benchmark.registry import TASKS

    if name is not None and name not in TASKS:
        raise UserError(f"there is no task {name!r}{suggestion(name, TASKS)}")
    chosen = [TASKS[name]] if name else list(TASKS.values())
    if as_json:
        show(json.dumps([asdict(task) for task in chosen], indent=2))
    elif name:
        _print_task(TASKS[name])
    else:
        rows = [[task.name, task.group, task.split, task.source, task.output, _metrics(task)] for task in chosen]
        print_table(("name", "group", "split", "source", "output", "metrics"), rows)


@app.command()
def build(
    output: Annotated[Path, Option(help="Gets <split>/<task>.jsonl and a manifest.")],
    raw: Annotated[Path | None, Option(help="The folder of raw downloads; see `mi-fast datasets`.")] = None,
    tasks: Annotated[str | None, Option(help="Only these tasks, separated by commas.")] = None,
    natural_instructions: Annotated[Path | None, Option(help="A checkout of Natural Instructions.")] = None,
    cap: Annotated[int, Option(min=0, help="The most train and valid rows of a task; 0 for no limit.")] = 10_000,
    test_cap: Annotated[int, Option(min=0, help="The most rows of a held-out task; 0 for no limit.")] = 0,
    valid_fraction: Annotated[float, Option(min=0, max=0.9, help="The share of images kept for validation.")] = 0.02,
    keep_overlap: Annotated[
        bool, Option("--keep-overlap", help="Keep training rows on held-out tasks' images, as the paper did.")
    ] = False,
    train_splits_only: Annotated[
        bool,
        Option(
            "--train-splits-only",
            help="Leave the datasets' own val and test records out of training, such as OK-VQA's test split. "
            "Their photos can still occur through other datasets.",
        ),
    ] = False,
    seed: options.Seed = 0,
    workers: Annotated[
        int | None, Option(min=1, help="Files read at once; the largest take over 1 GB. [default: cores, up to 8]")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn raw downloads into the benchmark's rows.

    A malformed record is skipped and counted. A malformed file costs the tasks that read it, and the exit status is 1.
    """
    from mi_fast.benchmark import build

    try:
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
            train_splits_only=train_splits_only,
            workers=workers,
            overwrite=overwrite,
        )
    except build.IncompleteBuild as error:
        build.print_report(error.report)
        raise
    build.print_report(report)
