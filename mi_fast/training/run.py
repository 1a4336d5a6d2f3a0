"""Starts or resumes a run."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mi_fast.model.bundle import Bundle
from mi_fast.model.scratch import scratch_size
from mi_fast.model.sources import read_model
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import explaining_memory, select_kernels
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import sole_user
from mi_fast.runtime.ranks import Ranks, join_ranks
from mi_fast.training import checkpoints, preparation
from mi_fast.training.config import SCRATCH_ONLY, TrainConfig, find_config
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.deepspeed_config import DEFAULT_FILE, DeepSpeedPlan, plan_deepspeed
from mi_fast.training.loop import Trainer
from mi_fast.training.run_folder import RunFolder

_MEMORY_ADVICE = (
    "lower micro_batch (or set micro_batch=auto), or set activation_checkpointing=true, freeze_resnet=true or "
    "lora_rank=16, or pass --ds_config zero2_offload.json; the same command then resumes"
)


def train(config: TrainConfig, ds_config: str | None = None) -> Path:
    """Returns the folder of the trained model. Under a launcher, every rank calls this."""
    ranks = join_ranks()
    plan, config = plan_deepspeed(find_config(ds_config or DEFAULT_FILE, ".json"), config, ranks.device, ranks.count)
    select_kernels(config.kernels, ranks.device)
    run = RunFolder(config.output)
    with ExitStack() as stack:
        stack.enter_context(explaining_memory(_MEMORY_ADVICE))
        ranks.first(run.check_is_ours)
        ranks.first(lambda: stack.enter_context(sole_user(run.path)))
        if trainer := _prepare(config, plan, run, ranks):
            if trainer.log:
                stack.callback(trainer.log.close)
            trainer.train()
            _summarise(trainer)
    say(f"The model is in {run.model}")
    return run.model


def _pretrained(config: TrainConfig) -> Bundle | None:
    if scratch_size(config.model):
        return None
    if given := [key for key in SCRATCH_ONLY if getattr(config, key)]:
        raise UserError(f"{given[0]} is fixed by the model {config.model}; it can only be set for model=scratch:<size>")
    return read_model(config.model, config.tokenizer).overridden(config.vqgan)


def _prepare(config: TrainConfig, plan: DeepSpeedPlan, run: RunFolder, ranks: Ranks) -> Trainer | None:
    """None if the run has finished."""
    ranks.first(lambda: run.changes(config, plan.describe()))  # Before the slow parts.
    checkpoint = ranks.first(run.checkpoints.newest_sound)
    bundle = checkpoints.read_bundle(checkpoint) if checkpoint else _pretrained(config)
    prompt_mode = config.prompt_mode or (bundle and bundle.settings.prompt_mode)
    curriculum = Curriculum(config, bundle.instructions if bundle else {}, prompt_mode == "task_name")
    if size := None if bundle else scratch_size(config.model):
        bundle = preparation.start_from_scratch(size, config, curriculum)
    assert bundle is not None
    keys = {"image_size", "bin_span", "code_image_size", "prompt_mode", "missing_image"}
    wording = curriculum.dataset.parser.instructions.to_save(curriculum.rows_by_task)
    bundle = replace(bundle.overridden(**config.model_dump(include=keys)), instructions=wording)
    loader = preparation.make_loader(config, plan, bundle, curriculum, ranks)

    progress = checkpoints.read_progress(checkpoint) if checkpoint else checkpoints.Progress()
    if progress.step > curriculum.steps:
        raise UserError(f"{run.path}: is at step {progress.step} already, past the {curriculum.steps} asked for")
    content = plan.describe() | curriculum.describe()
    changes = ranks.first(lambda: run.changes(config, content))
    if ranks.first(run.exported_step) == curriculum.steps:
        say(f"{run.path} has finished its {curriculum.steps:,} steps already.")
        return None
    if changes:
        say(f"Going on with changes in {', '.join(changes)}.")
    ranks.first(lambda: run.record(config, plan, content, curriculum.steps))
    curriculum.print_rows()

    model = preparation.make_model(config, bundle)
    if size:
        preparation.calibrate(model, loader, curriculum)
    embedding_rows = len(model.embed_tokens)
    engine = preparation.make_engine(config, plan, model, loader, ranks)
    if checkpoint:
        engine.load_optimizer(checkpoints.read_optimizer(checkpoint, engine.trained, embedding_rows))
        say(f"Resuming from step {progress.step:,} of {curriculum.steps:,}.")
    ranks.first(lambda: run.forget_validation_after(progress.step))
    return Trainer(config, curriculum, loader, engine, replace(bundle, weights={}), run, ranks, progress)


def _summarise(trainer: Trainer) -> None:
    progress = trainer.progress
    counts = {
        "rows skipped for an unreadable image": progress.skipped_rows,
        "steps skipped as not finite": progress.skipped_steps,
        "prompts or targets cut to fit": progress.cut_sequences,
    }
    parts = [
        f"{progress.step:,} steps done",
        trainer.monitor.note,
        *(f"{n:,} {what}" for what, n in counts.items() if n),
    ]
    say("; ".join(filter(None, parts)) + ".")
