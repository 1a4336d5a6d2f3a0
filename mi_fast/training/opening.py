"""Holds a command against what its run folder has, and sets up a trainer that goes on from there."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mi_fast.evaluation.origin import FindOrigin
from mi_fast.models.runs import model_path
from mi_fast.models.trainee import Trainable
from mi_fast.runtime.console import say
from mi_fast.runtime.nodes import require_same
from mi_fast.runtime.outputs import Differs, Guard
from mi_fast.runtime.ranks import Ranks
from mi_fast.training import identity, preparation
from mi_fast.training.checkpoints import Progress, read_optimizer, read_progress
from mi_fast.training.config import TrainConfig
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.deepspeed_config import DeepSpeedPlan
from mi_fast.training.early_stopping import is_out_of_patience
from mi_fast.training.fast_paths import FastPaths
from mi_fast.training.loop import Trainer
from mi_fast.training.metrics_log import last_logged
from mi_fast.training.row_choice import read_row_choice
from mi_fast.training.run_folder import RunFolder

# Changing only these moves the end of a run, and so can end it at its last checkpoint.
_LENGTH_KEYS = frozenset({"steps", "epochs", "text_steps", "text_epochs"})


class Opening:
    """Making one reads the model and the data, and raises `Differs` if the folder holds another run.

    With `afresh`, what the folder holds is replaced, once the new run is known to work. Every rank does all of this.
    """

    def __init__(
        self,
        config: TrainConfig,
        trainable: Trainable,
        plan: DeepSpeedPlan,
        run: RunFolder,
        ranks: Ranks,
        origin_of: FindOrigin,
        *,
        afresh: bool,
    ) -> None:
        self._config = config
        self._trainable = trainable
        self._plan = plan
        self._run = run
        self._ranks = ranks
        self._afresh = afresh
        self._placement = preparation.make_placement(config, plan, ranks)

        # What run.json will hold. The settings are compared first, before the slow parts.
        self._description: dict[str, Any] = {
            "settings": identity.decisive_settings(config),
            "content": plan.describe(),
            "fingerprints": ranks.first(lambda: identity.source_fingerprints(config, trainable)),
        }
        self._compare()

        self._checkpoint = None if afresh else ranks.first(run.checkpoints.newest_sound)
        self._earlier_rows = ranks.first(lambda: read_row_choice(run.path)) if self._checkpoint else None
        self._read_model_and_data(origin_of)
        self._describe_data()
        self._changes = self._compare()

        self._progress = read_progress(self._checkpoint) if self._checkpoint else Progress()
        steps = self._curriculum.steps
        has_done_all = not afresh and ranks.first(run.exported_step) == steps
        _check_steps_are_left(run, steps if has_done_all else self._progress.step, steps, self._changes)
        self._has_stopped_early = not afresh and not has_done_all and ranks.first(self._stays_stopped)
        self._is_finished = has_done_all or self._has_stopped_early

    def _stays_stopped(self) -> bool:
        """A run that has stopped early goes on only with more patience."""
        run = self._run
        if not run.has_stopped_early():
            return False
        if self._changes and is_out_of_patience(run.path, self._config.patience):
            raise Differs(
                f"{run.path}: has stopped early, so nothing would be trained with the change in "
                f"{', '.join(self._changes.values())}; raise patience to go on from it, choose another output, "
                "or add --overwrite to train it again from the start"
            )
        return not self._changes

    def _compare(self) -> dict[str, str]:
        """The changes that the run goes on with, in words by key. Refuses any others."""
        if self._afresh:
            return {}
        return self._ranks.first(lambda: self._run.changes(self._description, allowed=self._config.allow_changes))

    def _read_model_and_data(self, origin_of: FindOrigin) -> None:
        config = self._config
        start = self._trainable.start(config, self._checkpoint)
        prompt_mode = config.prompt_mode or start.prompt_mode
        self._curriculum = Curriculum(
            config,
            start.templates,
            task_names=prompt_mode == "task_name",
            earlier=self._earlier_rows,
            origin_of=origin_of,
        )
        self._trainee = start.make_trainee(self._curriculum, self._placement)

    def _describe_data(self) -> None:
        description = self._description
        description["steps"] = self._curriculum.steps
        description["content"] |= self._curriculum.describe()
        require_same(description["settings"] | description["content"], self._ranks)
        description["fingerprints"] |= self._ranks.first(lambda: identity.data_fingerprints(self._curriculum))

    def trainer(self) -> Trainer | None:
        """None if the run has finished."""
        run = self._run
        curriculum = self._curriculum
        stored = {} if self._afresh else self._ranks.first(run.stored)
        if stored and "fingerprints" not in stored:
            say(f"{run.path} was begun without a fingerprint of its pictures, so they are taken to be the same.")
        if self._is_finished:
            self._record_rows_of_first_release()
            ending = "stopped early" if self._has_stopped_early else f"finished its {curriculum.steps:,} steps"
            say(f"{run.path} has {ending} already.")
            return None
        if self._changes:
            say(f"Going on with changes in {', '.join(self._changes.values())}.")
        curriculum.print_rows()

        fast_paths = FastPaths(self._config, self._ranks, is_resumed=self._checkpoint is not None)
        fast_paths.prove_kernels(self._trainee)
        fast_paths.prove_decoder(self._trainee, curriculum)
        engine = preparation.make_engine(
            self._config, self._plan, self._trainee, self._placement, fast_paths.prove_graphs
        )
        if self._checkpoint:
            engine.load_optimizer(read_optimizer(self._checkpoint, self._trainee, engine.trained))
            say(f"Resuming from step {self._progress.step:,} of {curriculum.steps:,}.")

        self._ranks.first(lambda: self._claim_folder(fast_paths))
        trainer = Trainer(curriculum, engine, run, self._progress)
        if self._changes and 0 < self._progress.step < curriculum.steps:
            _explain_schedule(trainer, earlier_steps=stored["steps"])
        return trainer

    def _record_rows_of_first_release(self) -> None:
        """Version 0.1 did not record which rows it held out, and a run needs that to take more rows later."""
        if self._earlier_rows and self._earlier_rows.held_out is None and self._config.valid_fraction:
            self._ranks.first(lambda: self._curriculum.row_choice.write(self._run.path))

    def _claim_folder(self, fast_paths: FastPaths) -> None:
        run = self._run
        if self._afresh:
            run.clear(Guard(_inputs(self._config)))
            say(f"The earlier run in {run.path} is replaced.")
        run.set_model_aside()
        run.record(self._description, self._config, self._plan)
        fast_paths.record()
        self._curriculum.row_choice.write(run.path)
        run.forget_validation_after(self._progress.step)


def _inputs(config: TrainConfig) -> list[str | Path | None]:
    start = Path(config.model).expanduser()
    files = config.tokenizer, config.vqgan, config.data, config.text_data, config.valid_data, config.instructions
    return [start, start / "model", model_path(config.model), *files]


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
