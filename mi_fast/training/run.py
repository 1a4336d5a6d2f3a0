"""Starts or resumes a run."""

from pathlib import Path

from mi_fast.data.pictures import say_damaged
from mi_fast.evaluation.origin import FindOrigin, unknown_origin
from mi_fast.runtime.console import outlasting_the_log, say
from mi_fast.runtime.devices import explaining_memory, select_kernels
from mi_fast.runtime.errors import counted
from mi_fast.runtime.nodes import holding_folder
from mi_fast.runtime.outputs import Differs
from mi_fast.runtime.ranks import join_ranks
from mi_fast.training import identity
from mi_fast.training.config import TrainConfig, find_config
from mi_fast.training.deepspeed_config import DEFAULT_FILE, plan_deepspeed
from mi_fast.training.family_keys import family_of_run, for_family
from mi_fast.training.loop import Trainer
from mi_fast.training.opening import Opening
from mi_fast.training.run_folder import RunFolder

_MEMORY_ADVICE = (
    "lower micro_batch, or set activation_checkpointing=true, lora_rank=16 or, for OFA, freeze_resnet=true, "
    "or pass --ds_config zero2_offload.json; the same command then resumes"
)


def train(
    config: TrainConfig,
    ds_config: str | None = None,
    *,
    overwrite: bool = False,
    origin_of: FindOrigin = unknown_origin,
) -> Path:
    """Returns the folder of the trained model. Under a launcher, every rank calls this.

    With `overwrite`, a run in the same folder that differs is replaced. One that does not is resumed, as always.
    `origin_of` tells what the validation's scores record as the origin of their rows.
    """
    ranks = join_ranks()
    run = RunFolder(config.output)
    ds_path = find_config(ds_config or DEFAULT_FILE, ".json")
    ranks.first(run.check_is_ours)
    family = family_of_run(config, run, ranks)
    config = for_family(config, family)
    stored_precision = ranks.first(run.precision)
    plan, settled = identity.plan_keeping_precision(ds_path, config, stored_precision, ranks.device, ranks.count)
    with outlasting_the_log(), explaining_memory(_MEMORY_ADVICE):
        select_kernels(config.kernels, ranks.device)
        with holding_folder(run.path, ranks):
            try:
                opening = Opening(settled, family.training(), plan, run, ranks, origin_of, afresh=False)
            except Differs:
                if not overwrite:
                    raise
                plan, settled = plan_deepspeed(ds_path, config, ranks.device, ranks.count)
                opening = Opening(settled, family.training(), plan, run, ranks, origin_of, afresh=True)
            if trainer := opening.trainer():
                trainer.train()
                _summarise(trainer)
    say(f"The model is in {run.model}")
    ranks.first(run.say_best)
    return run.model


def _summarise(trainer: Trainer) -> None:
    progress = trainer.progress
    say_damaged({name for own in trainer.ranks.gather(trainer.trainee.damaged_pictures()) for name in own})
    summaries = list(trainer.skips.summaries())
    if len(summaries) < trainer.skips.total:  # Otherwise each has been said already.
        for summary in summaries:
            say(f"Skipped {summary}")
    counts = {
        "rows skipped as unusable": progress.skipped_rows,
        "steps skipped as not finite": progress.skipped_steps,
        "prompts or targets cut to fit": progress.cut_sequences,
    }
    parts = [f"{counted(progress.step, 'step')} done"]
    if trainer.monitor.note:
        parts.append(trainer.monitor.note)
    parts += [f"{count:,} {what}" for what, count in counts.items() if count]
    say("; ".join(parts) + ".")
