"""`train` and `demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from mi_fast.cli import options
from mi_fast.demo.recipe import DEMO_RECIPE, asks_for_demo

app = typer.Typer()


class _WithKeys(TyperCommand):
    """Its help lists the training keys. They are imported only then, so that other commands do not wait for them."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from mi_fast.training.key_help import key_sections

        for heading, keys in key_sections().items():
            with formatter.section(f"Keys: {heading}"):
                formatter.write_dl(keys)


@app.command(cls=_WithKeys)
def train(
    context: typer.Context,
    overrides: options.Overrides = None,
    config: Annotated[
        str | None, Option(help="A recipe: a YAML file, or the name of one that comes with mi_fast.")
    ] = None,
    ds_config: options.DsConfig = None,
    gpus: options.Gpus = None,
    overwrite: options.Overwrite = False,
    # DeepSpeed's launcher and its users pass these two, and nothing here needs them.
    local_rank: Annotated[int, Option("--local_rank", "--local-rank", hidden=True)] = 0,
    deepspeed: Annotated[bool, Option("--deepspeed", hidden=True)] = False,
) -> None:
    """Tune a model. The same command again resumes the run.

    A recipe is a YAML file of the keys below, and KEY=VALUE overrides it. A list is written a,b or [a, b], an entry of
    a mapping key.entry=value, and key=null restores the default. Paths are relative to the working directory.
    """
    from mi_fast.runtime.console import say
    from mi_fast.training.config import parse_overrides, read_config

    keys = parse_overrides(overrides or [])
    is_demo = asks_for_demo(config, keys)
    settings = read_config(DEMO_RECIPE if is_demo else config, keys, overwrite=overwrite)
    options.spread_over_ranks(context, gpus)

    from mi_fast.demo.origin import data_origin
    from mi_fast.runtime.ranks import join_ranks
    from mi_fast.training import run

    if is_demo:
        from mi_fast.demo.data import make_demo_data

        say("No data is given, so this runs the demo's recipe on generated scenes.")
        run_folder = settings.output.absolute()
        data_folder = run_folder.with_name(f"{run_folder.name}-data")
        data = join_ranks().first(lambda: make_demo_data(data_folder, overwrite=overwrite))
        settings = settings.model_copy(update={"data": data})
    run.train(settings, ds_config, overwrite=overwrite, origin_of=data_origin)


@app.command()
def demo(
    overrides: options.Overrides = None,
    output: Annotated[Path, Option(help="Where the scenes, the run and the scores go.")] = Path("runs/demo-tour"),
    scenes: Annotated[int | None, Option(min=1, help="How many scenes to train on. [default: 5000]")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """The whole job on generated scenes, offline: build, train, evaluate, report."""
    from mi_fast.demo.run import run_demo
    from mi_fast.training.config import parse_overrides

    run_demo(output, parse_overrides(overrides or []), scenes, overwrite=overwrite)
