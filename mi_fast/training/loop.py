"""The training loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import torch

from mi_fast.data.sampling import mix
from mi_fast.data.usable import MAX_SKIPPED_SHARE
from mi_fast.evaluation.files import SCORES_FILE
from mi_fast.models.decoding import Decoding
from mi_fast.models.trainee import StepData
from mi_fast.runtime import console
from mi_fast.runtime.errors import UserError, counted
from mi_fast.runtime.files import atomic, write_json
from mi_fast.runtime.prefetch import prefetched
from mi_fast.runtime.repeats import Repeats
from mi_fast.runtime.signals import deferred_signals, status_after_signal
from mi_fast.training.checkpoints import Progress
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.early_stopping import is_out_of_patience
from mi_fast.training.engine import Engine, OptimizerState
from mi_fast.training.log_sinks import MetricsLog
from mi_fast.training.monitor import Monitor, StepFacts
from mi_fast.training.recovery import RowDoesNotFit
from mi_fast.training.run_folder import EXPORT_FILE, RunFolder
from mi_fast.training.schedule import make_schedule

_LEAST_ROWS_TO_JUDGE_SKIPS = 10_000  # One bad image in the first batch is not yet 1% of a large dataset.


class _RankReport(NamedTuple):
    """What the ranks tell each other before a step, so that all decide alike."""

    tokens: int
    batches: int
    places: list[str]
    skipped: list[str]
    cuts: int
    signals: list[int]
    save_is_due: bool


class Trainer:
    """Goes on from `progress`. Every rank calls every method."""

    def __init__(self, curriculum: Curriculum, engine: Engine, run: RunFolder, progress: Progress) -> None:
        self.curriculum = curriculum
        self.engine = engine
        self.run = run
        self.progress = progress
        self.config = engine.config
        self.trainee = engine.trainee
        self.ranks = engine.ranks

        self.log: MetricsLog | None = None
        self.ranks.first(self._open_log)  # All ranks hear of a tracker that does not start.
        self.monitor = Monitor(progress, self.log, scales_loss=self.config.precision == "fp16")
        self.skips = Repeats()
        self._saved_step = progress.step
        self._saved_at = time.monotonic()
        self._filler = self.trainee.filler()
        self._schedules = {
            stage.first_step: make_schedule(self.config, engine.plan, engine.optimizer, stage.steps)
            for stage in curriculum.stages
        }

    def _open_log(self) -> None:
        self.log = MetricsLog(self.run.path, self.progress.step, self.config.log_to)

    def _is_due(self, every: int | None, step: int) -> bool:
        if step == self.curriculum.steps:
            return True
        return every is not None and step > 0 and step % every == 0

    def _is_time_to_save(self) -> bool:
        if self.config.save_every:
            return False
        minutes = (time.monotonic() - self._saved_at) / 60
        return minutes > self.config.save_minutes

    def _load(self, step: int) -> StepData:
        stage = self.curriculum.stage_at(step)
        return self.trainee.step_data(stage.mixture, stage.positions(step))

    def train(self) -> None:
        """Runs to the last step, or until it is out of patience, then exports the model."""
        try:
            self._run_to_the_end()
        finally:
            if self.log:
                self.log.close()
        self._export()

    def _run_to_the_end(self) -> None:
        total = self.curriculum.steps
        steps = prefetched(self._load, range(self.progress.step, total), self.ranks.device)
        with closing(steps), console.progress("Training", total, self.progress.step) as advance:
            self._validate_if_due()
            while self.progress.step < total and not self._stops_early():
                self._run_to_next_validation(steps, advance)
                self._validate_if_due()

    def _stops_early(self) -> bool:
        patience = self.config.patience
        if patience is None or not self.ranks.first(lambda: is_out_of_patience(self.run.path, patience)):
            return False
        console.say(
            f"Stopping early at step {self.progress.step:,} of {self.curriculum.steps:,}: "
            f"no better score in {counted(patience, 'validation')}."
        )
        return True

    def _run_to_next_validation(self, steps: Iterator[StepData], advance: Callable[..., None]) -> None:
        """Here a signal waits for a save. This ends with one, so a signal may end the validation after it at once."""
        with deferred_signals() as signals:
            self.monitor.restart_clock()
            while True:
                notes_before = self.monitor.notes
                self._step_or_stop(steps, signals)
                advance(note=self.monitor.note, is_news=self.monitor.notes > notes_before)
                if self._is_due(self.config.eval_every, self.progress.step):
                    break
                if self._is_due(self.config.save_every, self.progress.step):
                    self.save()
            self.save()
            self._stop_on([number for own in self.ranks.gather(signals) for number in own])

    def _stop_on(self, signals: list[int]) -> None:
        if signals:
            self.save()
            console.say(
                f"Stopped after step {self.progress.step}; the same command resumes from step {self._saved_step}."
            )
            raise SystemExit(status_after_signal(signals[0]))

    def _step_or_stop(self, steps: Iterator[StepData], signals: list[int]) -> None:
        started = time.perf_counter()
        data = StepData(batches=[], tokens=0, places=[], skipped=[])

        def report() -> _RankReport:
            nonlocal data
            data = next(steps)
            return _RankReport(
                tokens=data.tokens,
                batches=len(data.batches),
                places=data.places,
                skipped=data.skipped,
                cuts=data.cuts,
                signals=list(signals),
                save_is_due=self._is_time_to_save(),
            )

        try:
            reports = self.ranks.each(report)
            wait_s = time.perf_counter() - started
            self._stop_on([number for own in reports for number in own.signals])
            if reports[0].save_is_due:  # One rank's clock decides for all.
                self.save()
            counted_before = replace(self.progress)
            self._count_rows(reports)
        except (UserError, OSError):
            self.save()
            raise
        try:
            self._step(data, reports, wait_s)
        except RowDoesNotFit:
            if self.ranks.count == 1:  # Saving needs every rank, and the others are already inside the step's end.
                self._uncount_rows(counted_before)
                self.save()
            raise

    def _uncount_rows(self, before: Progress) -> None:
        self.progress.samples = before.samples
        self.progress.skipped_rows = before.skipped_rows
        self.progress.cut_sequences = before.cut_sequences

    def _count_rows(self, reports: list[_RankReport]) -> None:
        progress = self.progress
        skipped = [reason for own in reports for reason in own.skipped]
        samples = progress.samples + len(skipped) + sum(len(own.places) for own in reports)
        rows_in_an_epoch = sum(len(stage.mixture) for stage in self.curriculum.stages)
        rows = max(samples, min(rows_in_an_epoch, _LEAST_ROWS_TO_JUDGE_SKIPS))
        if skipped and progress.skipped_rows + len(skipped) > MAX_SKIPPED_SHARE * rows:
            raise UserError(
                f"{skipped[-1]} (over {MAX_SKIPPED_SHARE:.0%} of rows cannot be used; `mi-fast check` lists them)"
            )
        for reason in skipped:
            if self.skips.add(reason):
                console.say(f"Skipped {reason}")
        progress.samples = samples
        progress.skipped_rows += len(skipped)
        progress.cut_sequences += sum(own.cuts for own in reports)

    def set_rate(self, step: int) -> float:
        """Sets and returns the learning rate of a step, counted from 0."""
        stage = self.curriculum.stage_at(step)
        self._schedules[stage.first_step](step - stage.first_step)
        return self.engine.optimizer.param_groups[0]["lr"]

    def _step(self, data: StepData, reports: list[_RankReport], wait_s: float) -> None:
        config = self.config
        step = self.progress.step
        stage = self.curriculum.stage_at(step)
        if step and step == stage.first_step:  # As if the second stage were a run of its own.
            self.engine.load_optimizer(OptimizerState(moments={}, counters={}, loss_scaler={}))
        lr = self.set_rate(step)
        torch.manual_seed(mix(config.seed, step, self.ranks.rank))
        tokens = sum(own.tokens for own in reports)
        most_batches = max(own.batches for own in reports)
        outcome = self.engine.step(
            data.batches, most_batches, tokens=max(tokens, 1), filler=self._filler, recut=data.recut
        )
        step += 1
        self.progress.step = step
        places = [place for own in reports for place in own.places]
        is_logged = step == 1 or self._is_due(config.log_every, step) or self._is_due(config.eval_every, step)
        facts = StepFacts(
            step=step, samples=len(places), tokens=tokens, lr=lr, wait_s=wait_s, places=places, is_logged=is_logged
        )
        self.monitor.add(facts, outcome)

    def save(self) -> None:
        self.monitor.catch_up()
        # While steps are not finite the weights may be the cause, and must not push out a good checkpoint.
        if self.progress.step == self._saved_step or self.monitor.bad_steps_in_a_row:
            return
        weights = self.engine.weights()
        optimizer = self.engine.optimizer_state()

        def write() -> bool:
            is_written = self.run.checkpoints.write(self.trainee, weights, optimizer, self.progress)
            self.run.checkpoints.prune(self.config.keep_checkpoints, self.run.best_step())
            return is_written

        if self.ranks.first(write):
            self._saved_step = self.progress.step
        self._saved_at = time.monotonic()

    def _validate_if_due(self) -> None:
        step = self.progress.step
        validation = self.curriculum.validation
        output = self.run.validation(step)
        if not validation or not self._is_due(self.config.eval_every, step):
            return
        if self.ranks.first((output / SCORES_FILE).exists):  # It was done before the run was interrupted.
            return
        weights = self.engine.weights()
        self.engine.release_memory()
        answerer, fingerprint = self.trainee.answerer(weights)
        model = {"name": f"{self.run.path} at step {step}", "fingerprint": fingerprint}
        try:
            scores = validation.run(answerer, output, Decoding("free"), model, self.ranks, overwrite=True)
        except OSError as error:  # A full disk must not end the run, whose checkpoint it may have cost too.
            console.say(f"{output} could not be written ({error.strerror or error}); training goes on.")
            return
        console.say(f"Step {step}: validation score {scores.headline:.2f}")
        if self.log:
            overall = {
                "valid_aggregate": scores.aggregate,
                "valid_sensitivity": scores.sensitivity,
                "valid_text_aggregate": scores.text_aggregate,
            }
            by_task = {f"valid/{name}": task.mean for name, task in scores.tasks.items()}
            self.log.add(step, {**overall, **by_task})

    def _export(self) -> None:
        if self.monitor.bad_steps_in_a_row > 1:
            raise UserError(
                f"step {self.progress.step}: the last steps were not finite, so no model is exported; try a lower lr"
            )
        weights = self.engine.weights()

        def write() -> None:
            self.run.set_model_aside()
            with atomic(self.run.model) as partial:
                self.trainee.write(weights, partial, is_final=True)
                early = {"stopped_early": True} if self.progress.step < self.curriculum.steps else {}
                write_json(partial / EXPORT_FILE, {"step": self.progress.step, **early})

        self.ranks.first(write)
