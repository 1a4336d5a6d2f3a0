"""What `evaluate`, `attention` and `probe` all do first: start the ranks, and load the model and the rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from mi_fast.cli import options
from mi_fast.cli.flag_groups import ComputeFlags, RowFlags
from mi_fast.models.families import ModelChoice, read_stored_model
from mi_fast.models.placement import is_remote, refuse_for_remote
from mi_fast.runtime.launch import is_rank

if TYPE_CHECKING:
    from mi_fast.evaluation.setting import Setting
    from mi_fast.runtime.ranks import Ranks

TEST_SPLITS = ("test", "text_test")


@dataclass(frozen=True, kw_only=True)
class RowChoice:
    """Which rows a model is measured on."""

    data: Path
    flags: RowFlags
    tasks: str | None  # Separated by commas.
    max_rows_per_task: int | None
    seed: int


def _ranks_for(context: typer.Context, model: str, gpus: int | None) -> "Ranks":
    from mi_fast.runtime.ranks import join_ranks, without_device

    if not is_remote(model):
        options.spread_over_ranks(context, gpus)
        return join_ranks()
    if gpus not in (None, 1) or is_rank():  # Each rank would add its requests to those that --concurrency allows.
        raise refuse_for_remote(model, "--gpus, or a launcher of several ranks,")
    return without_device()


def load_setting(
    context: typer.Context,
    model: ModelChoice,
    rows: RowChoice,
    compute: ComputeFlags,
    *,
    gpus: int | None,
    output: Path,
    overwrite: bool,
) -> "Setting":
    """Returns only in the processes that are to do the work. Earlier work in `output` may decide the precision."""
    from mi_fast.data.splits import files_for

    files = files_for(rows.data, TEST_SPLITS)
    settings = rows.flags.settings()
    ranks = _ranks_for(context, model.name, gpus)

    # Only now, since a process that just starts the ranks needs none of these.
    from mi_fast.demo.origin import data_origin
    from mi_fast.evaluation.descriptions import precision_for
    from mi_fast.evaluation.evaluate import select_rows
    from mi_fast.evaluation.setting import Setting

    compute.select_kernels(model.name, ranks.device)
    stored = read_stored_model(model, compute.compute())
    identity = stored.identity()
    precision = ranks.first(lambda: precision_for(output, compute.precision, identity, overwrite=overwrite))
    answerer = stored.answerer(ranks.device, replace(compute.compute(), precision=precision))

    dataset = answerer.open(rows.data, files, settings)
    chosen = select_rows(dataset, options.names(rows.tasks), rows.max_rows_per_task, rows.seed)
    return Setting(answerer=answerer, model=identity, dataset=dataset, rows=chosen, origin_of=data_origin, ranks=ranks)
