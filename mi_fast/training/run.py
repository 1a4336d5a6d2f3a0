"""Starts or resumes a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mi_fast.data.pictures import say_damaged
from mi_fast.evaluation.origin import FindOrigin, unknown_origin
from mi_fast.models.families import family_of
from mi_fast.models.trainee import Placement, Trainee
from mi_fast.runtime.console import outlasting_the_log, say
from mi_fast.runtime.devices import explaining_memory, select_kernels
from mi_fast.runtime.nodes import holding_folder, require_same
from mi_fast.runtime.outputs import Differs, Guard
from mi_fast.runtime.ranks import Ranks, join_ranks
from mi_fast.training import checkpoints, identity, preparation
from mi_fast.training.config import TrainConfig, find_config
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.deepspeed_config import DEFAULT_FILE, DeepSpeedPlan, plan_deepspeed
from mi_fast.training.fast_paths import FastPaths
from mi_fast.training.loop import Trainer
from mi_fast.training.metrics_log import last_logged
from mi_fast.training.row_choice import RowChoice, read_row_choice
from mi_fast.training.run_folder import RunFolder

_MEMORY_ADVICE = (
    "lower micro_batch, or set activation_checkpointing=true, freeze_resnet=true or "
    "lora_rank=16, or pass --ds_config zero2_offload.json; the same command then resumes"
)
# Changing only these moves the end of a run, and so can end it at its last checkpoint.
_LENGTH_KEYS = frozenset({"steps", "epochs", "text_steps", "text_epochs"})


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
    stored_precision = ranks.first(run.precision)
    plan, settled = identity.plan_keeping_precision(ds_path, config, stored_precision, ranks.device, ranks.count)
    with outlasting_the_log(), explaining_memory(_MEMORY_ADVICE):
        select_kernels(config.kernels, ranks.device)
        with holding_folder(run.path, ranks):
            try:
                trainer = _prepare(settled, plan, run, ranks, origin_of, afresh=False)
            except Differs:
                if not overwrite:
                    raise
                plan, settled = plan_deepspeed(ds_path, config, ranks.device, ranks.count)
                trainer = _prepare(settled, plan, run, ranks, origin_of, afresh=True)
            if trainer:
                trainer.train()
                _summarise(trainer)
    say(f"The model is in {run.model}")
    return run.model


def _open(
    config: TrainConfig, placement: Placement, checkpoint: Path | None, earlier: RowChoice | None, origin_of: FindOrigin
) -> tuple[Trainee, Curriculum]:
    """The model to go on from, and the data as that model words it."""
    family = family_of(str(checkpoint or config.model))  # A resumed run's first model may be gone.
    start = family.training().start(config, checkpoint)
    prompt_mode = config.prompt_mode or start.prompt_mode
    curriculum = Curriculum(
        config, start.templates, task_names=prompt_mode == "task_name", earlier=earlier, origin_of=origin_of
    )
    return start.make_trainee(curriculum, placement), curriculum


def _inputs(config: TrainConfig) -> list[str | Path | None]:
    start = Path(config.model).expanduser()
    files = config.tokenizer, config.vqgan, config.data, config.text_data, config.valid_data, config.instructions
    return [start, start / "model", *files]


def _check_steps_are_left(run: RunFolder, done: int, steps: int, changes: Mapping[str, str]) -> None:
    if done > steps:
        raise Differs(
            f"{run.path}: is at step {done} already, past the {steps} asked for; "
            "choose another output, or add --overwrite to replace it"
        )
    untrained = [words for key, words in changes.items() if key not in _LENGTH_KEYS]
    if done == steps and untrained:
        raise Differs(
            f"{run.path}: has done all of its {steps:,} steps, so nothing would be trained with the change in "
            f"{', '.join(untrained)}; raise steps or epochs to go on from it, choose another output, "
            "or add --overwrite to train it again from the start"
        )


def _prepare(
    config: TrainConfig, plan: DeepSpeedPlan, run: RunFolder, ranks: Ranks, origin_of: FindOrigin, *, afresh: bool
) -> Trainer | None:
    """None if the run has finished. `afresh` replaces what the folder holds, once the new run is known to work."""
    now: dict[str, Any] = {
        "settings": identity.decisive_settings(config),
        "content": plan.describe(),
        "fingerprints": ranks.first(lambda: identity.source_fingerprints(config)),
    }

    def compare() -> dict[str, str]:
        return {} if afresh else ranks.first(lambda: run.changes(now, allowed=config.allow_changes))

    compare()  # The settings alone, before the slow parts.
    checkpoint = None if afresh else ranks.first(run.checkpoints.newest_sound)
    earlier = ranks.first(lambda: read_row_choice(run.path)) if checkpoint else None
    placement = preparation.make_placement(config, plan, ranks)
    trainee, curriculum = _open(config, placement, checkpoint, earlier, origin_of)
    now["steps"] = curriculum.steps
    now["content"] |= curriculum.describe()
    require_same(now["settings"] | now["content"], ranks)
    now["fingerprints"] |= ranks.first(lambda: identity.data_fingerprints(curriculum))
    changes = compare()

    progress = checkpoints.read_progress(checkpoint) if checkpoint else checkpoints.Progress()
    is_finished = not afresh and ranks.first(run.exported_step) == curriculum.steps
    _check_steps_are_left(run, curriculum.steps if is_finished else progress.step, curriculum.steps, changes)
    stored = {} if afresh else ranks.first(run.stored)
    if stored and "fingerprints" not in stored:
        say(f"{run.path} was begun without a fingerprint of its pictures, so they are taken to be the same.")
    if is_finished:
        if earlier and earlier.held_out is None and config.valid_fraction:  # So that it can take more rows later.
            ranks.first(lambda: curriculum.row_choice.write(run.path))
        say(f"{run.path} has finished its {curriculum.steps:,} steps already.")
        return None
    if changes:
        say(f"Going on with changes in {', '.join(changes.values())}.")
    curriculum.print_rows()

    fast_paths = FastPaths(config, ranks, is_resumed=checkpoint is not None)
    fast_paths.prove_kernels(trainee)
    fast_paths.prove_decoder(trainee, curriculum)
    engine = preparation.make_engine(config, plan, trainee, placement, fast_paths.prove_graphs)
    if checkpoint:
        engine.load_optimizer(checkpoints.read_optimizer(checkpoint, trainee, engine.trained))
        say(f"Resuming from step {progress.step:,} of {curriculum.steps:,}.")

    def claim_folder() -> None:
        if afresh:
            run.clear(Guard(_inputs(config)))
            say(f"The earlier run in {run.path} is replaced.")
        run.set_model_aside()
        run.record(now, config, plan)
        fast_paths.record()
        curriculum.row_choice.write(run.path)
        run.forget_validation_after(progress.step)

    ranks.first(claim_folder)
    trainer = Trainer(curriculum, engine, run, progress)
    if changes and 0 < progress.step < curriculum.steps:
        _explain_schedule(trainer, earlier_steps=stored["steps"])
    return trainer


def _explain_schedule(trainer: Trainer, earlier_steps: int) -> None:
    """The rate follows from the step and the run's length, so a longer run raises one that had decayed."""
    step = trainer.progress.step
    steps = trainer.curriculum.steps
    length = f"{steps:,} steps, not {earlier_steps:,}" if steps != earlier_steps else f"{steps:,} steps"
    last_rate = last_logged(trainer.run.path, "lr") if trainer.log else None
    was = "" if last_rate is None else f"was last {last_rate:.3g}, "
    say(
        f"The schedule is now that of a run of {length}: the learning rate {was}goes on at "
        f"{trainer.set_rate(step):.3g} in step {step + 1:,}, and ends at {trainer.set_rate(steps - 1):.3g}."
    )


def _summarise(trainer: Trainer) -> None:
    progress = trainer.progress
    if decoder := trainer.trainee.decoder:
        say_damaged({name for own in trainer.ranks.gather(decoder.damaged) for name in own})
    summaries = list(trainer.skips.summaries())
    if len(summaries) < trainer.skips.total:  # Otherwise each has been said already.
        for summary in summaries:
            say(f"Skipped {summary}")
    counts = {
        "rows skipped for an unreadable image or a box outside it": progress.skipped_rows,
        "steps skipped as not finite": progress.skipped_steps,
        "prompts or targets cut to fit": progress.cut_sequences,
    }
    parts = [f"{progress.step:,} steps done"]
    if trainer.monitor.note:
        parts.append(trainer.monitor.note)
    parts += [f"{count:,} {what}" for what, count in counts.items() if count]
    say("; ".join(parts) + ".")
