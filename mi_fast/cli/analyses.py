"""`attention` and `probe`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from mi_fast.cli import options
from mi_fast.cli.flag_groups import ComputeFlags, ModelFlags, RowFlags
from mi_fast.cli.grouping import with_flag_groups
from mi_fast.cli.measuring import RowChoice, load_setting
from mi_fast.models.decoding import Decoding
from mi_fast.models.families import DEFAULT_MODEL

if TYPE_CHECKING:
    from mi_fast.evaluation.setting import Setting

ANALYSIS_ROWS = 200
AnalysisRows = Annotated[int, Option(min=1, help="A seeded sample of each task.")]


def _mention_unused_fields(setting: "Setting") -> None:
    from mi_fast.data.rows import say_unused

    unused: set[str] = set()
    for index in setting.rows.tolist():
        unused.update(setting.dataset[index].unused_keys)
    say_unused(unused)


@with_flag_groups
def attention(
    context: typer.Context,
    *,
    data: options.TestData,
    output: Annotated[Path, Option(help="The folder for attention.json and the heat maps.")],
    model: options.Model = DEFAULT_MODEL,
    heat_maps: Annotated[int, Option(min=0, max=1000, help="How many rows to draw.")] = 6,
    tasks: options.TestTasks = None,
    max_rows_per_task: AnalysisRows = ANALYSIS_ROWS,
    seed: options.Seed = 0,
    row_flags: RowFlags,
    gpus: options.Gpus = None,
    model_flags: ModelFlags,
    compute_flags: ComputeFlags,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure how much the prompt attends to the picture, in each encoder layer and head."""
    rows = RowChoice(data=data, flags=row_flags, tasks=tasks, max_rows_per_task=max_rows_per_task, seed=seed)
    choice = model_flags.choice(model)
    setting = load_setting(context, choice, rows, compute_flags, gpus=gpus, output=output, overwrite=overwrite)
    _mention_unused_fields(setting)

    from mi_fast.evaluation.attention import analyse_attention, print_attention

    print_attention(analyse_attention(setting, output, heat_maps, overwrite=overwrite))


@with_flag_groups
def probe(
    context: typer.Context,
    *,
    data: options.TestData,
    output: Annotated[Path, Option(help="The folder for probes.json and the evaluations behind it.")],
    model: options.Model = DEFAULT_MODEL,
    decode: options.Decode = "free",
    tasks: options.TestTasks = None,
    max_rows_per_task: AnalysisRows = ANALYSIS_ROWS,
    seed: options.Seed = 0,
    row_flags: RowFlags,
    gpus: options.Gpus = None,
    model_flags: ModelFlags,
    compute_flags: ComputeFlags,
    overwrite: options.Overwrite = False,
) -> None:
    """Score each task under other tasks' instructions, and under other orders of its options."""
    rows = RowChoice(data=data, flags=row_flags, tasks=tasks, max_rows_per_task=max_rows_per_task, seed=seed)
    choice = model_flags.choice(model)
    setting = load_setting(context, choice, rows, compute_flags, gpus=gpus, output=output, overwrite=overwrite)
    _mention_unused_fields(setting)

    from mi_fast.evaluation.probes import print_probes, run_probes

    print_probes(run_probes(setting, output, Decoding(decode), overwrite=overwrite))
