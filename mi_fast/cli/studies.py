"""`study` and `report`, with the analyses listed between them."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from mi_fast.cli import options
from mi_fast.cli.analyses import ANALYSIS_ROWS, attention, probe
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.launch import is_rank, ranks_to_start, run_ranks

app = typer.Typer()

_MOST_SEED_DIGITS = 18  # So that it fits in 64 bits.


def _is_seed(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MOST_SEED_DIGITS


def _seeds(listed: str | None) -> list[int] | None:
    seeds = options.names(listed)
    if seeds is None:
        return None
    if not seeds or not all(map(_is_seed, seeds)):
        raise UserError(f"--seeds {listed}: expected whole numbers separated by commas, such as 0,1,2")
    return [int(seed) for seed in seeds]


def _launch(context: typer.Context, ranks: int, arguments: list[str]) -> None:
    """On a GPU each job gets new processes, since a finished DeepSpeed engine does not give all its memory back."""
    import torch

    if ranks > 1 or torch.cuda.device_count():
        status = run_ranks(ranks, arguments)
    else:
        mi_fast = context.find_root().command
        status = mi_fast.main(arguments, prog_name="mi-fast", standalone_mode=False, obj=arguments)
    if status:
        raise typer.Exit(status)


@app.command()
def study(
    context: typer.Context,
    name: Annotated[Literal["strategies", "instructions", "clusters", "attention", "sizes"], typer.Argument()],
    overrides: options.Overrides = None,
    output: Annotated[
        Path | None, Option(help="Studies in one folder share their runs. [default: runs/studies]")
    ] = None,
    config: Annotated[str | None, Option(help="The recipe that all runs share. [default: the paper's]")] = None,
    ds_config: options.DsConfig = None,
    seeds: Annotated[str | None, Option(help="Repeat each run with these seeds, such as 0,1,2.")] = None,
    gpus: options.Gpus = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the jobs, and run none.")] = False,
    eval_rows: Annotated[int | None, Option(min=1, help="Evaluate a seeded sample of each task.")] = None,
    analysis_rows: Annotated[int, Option(min=1, help="The same, for attention and the probes.")] = ANALYSIS_ROWS,
    probes: Annotated[bool | None, Option(help="Also run `probe` on each model. [default: in strategies]")] = None,
    sizes: Annotated[str | None, Option(help="For sizes: sizes or models, separated by commas.")] = None,
    pretrain_steps: Annotated[
        int | None, Option(min=0, help="With model=scratch: the untuned model's steps. [default: a run's]")
    ] = None,
    scenes: Annotated[int | None, Option(min=1, help="Without data: how many scenes to generate.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Do not keep an earlier summary that differs.")] = False,
) -> None:
    """One of the paper's experiments: train what is missing, evaluate, and write the report."""
    from mi_fast.training.config import parse_overrides

    keys = parse_overrides(overrides or [])
    seed_list = _seeds(seeds)
    if output and "output" in keys:
        raise UserError("give --output or output=, not both")
    if is_rank():
        raise UserError("a study starts the ranks of each job itself; run it without a launcher, and use --gpus")

    from mi_fast.studies.planning import Effort
    from mi_fast.studies.study import Study, run_study

    if output:
        keys["output"] = output
    effort = Effort(
        ranks=ranks_to_start(gpus),
        ds_config=ds_config,
        eval_rows=eval_rows,
        analysis_rows=analysis_rows,
        pretrain_steps=pretrain_steps,
    )
    asked = Study(
        name=name,
        keys=keys,
        effort=effort,
        recipe=config,
        seeds=seed_list,
        sizes=options.names(sizes),
        scenes=scenes,
        probes=probes,
        command=shlex.join(["mi-fast", *options.command_line(context)]),
    )
    run_study(asked, launch=partial(_launch, context, effort.ranks), dry_run=dry_run, overwrite=overwrite)


app.command()(attention)
app.command()(probe)


@app.command()
def report(
    folders: Annotated[
        list[Path],
        typer.Argument(
            help="Runs, evaluations, analyses, studies, folders of them, or files that `score --json` printed."
        ),
    ],
    output: Annotated[Path, Option(help="The page. Its tables go into a folder beside it.")] = Path("report.html"),
    overwrite: options.Overwrite = False,
) -> None:
    """Write one self-contained HTML page that compares results."""
    from mi_fast.report.page import write_report

    write_report(folders, output, overwrite=overwrite)
