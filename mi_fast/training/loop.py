"""The training loop."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from mi_fast.data.sampling import mix
from mi_fast.data.usable import MAX_SKIPPED_SHARE
from mi_fast.evaluation.files import SCORES_FILE
from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.batches.loader import Loader, StepData
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.folder import write_folder
from mi_fast.models.ofa.checkpoints.layouts import to_fairseq
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.models.ofa.network.lora import merge_adapters
from mi_fast.runtime import console
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic, write_json
from mi_fast.runtime.prefetch import prefetched
from mi_fast.runtime.ranks import Ranks
from mi_fast.runtime.repeats import Repeats
from mi_fast.training.checkpoints import Progress
from mi_fast.training.config import TrainConfig
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.engine import Engine, OptimizerState
from mi_fast.training.metrics_log import MetricsLog
from mi_fast.training.monitor import Monitor, StepFacts
from mi_fast.training.recovery import RowDoesNotFit
from mi_fast.training.run_folder import EXPORT_FILE, RunFolder, headline
from mi_fast.training.schedule import make_schedule
from mi_fast.training.signals import deferred_signals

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


@dataclass
class Trainer:
    config: TrainConfig
    curriculum: Curriculum
    loader: Loader
    engine: Engine
    bundle: Bundle  # Its weights are not kept up to date.
    run: RunFolder
    ranks: Ranks
    progress: Progress

    def __post_init__(self) -> None:
        self.log = MetricsLog(self.run.path, self.progress.step) if self.ranks.rank == 0 else None
        self.monitor = Monitor(self.progress, self.log, scales_loss=self.config.precision == "fp16")
        self._saved_step = self.progress.step
        self._saved_at = time.monotonic()
        self.skips = Repeats()
        self._filler = self.loader.synthetic()
        optimizer, plan = self.engine.optimizer, self.engine.plan
        self._schedules = {
            stage.first_step: make_schedule(self.config, plan, optimizer, stage.steps)
            for stage in self.curriculum.stages
        }

    def _is_due(self, every: int | None, step: int) -> bool:
        if step == self.curriculum.steps:
            return True
        return every is not None and step > 0 and step % every == 0

    def _load(self, step: int) -> StepData:
        stage = self.curriculum.stage_at(step)
        return self.loader.step(stage.mixture, stage.positions(step))

    def train(self) -> None:
        """Runs to the last step, then exports the model."""
        config, progress, total = self.config, self.progress, self.curriculum.steps
        steps = prefetched(self._load, range(progress.step, total), self.ranks.device)
        with closing(steps), console.progress("Training", total, progress.step) as advance:
            self._validate_if_due()
            while progress.step < total:
                # Between validations only: those begin with a checkpoint, so a signal may end them at once.
                with deferred_signals() as signals:
                    self.monitor.restart_clock()
                    while True:
                        self._step_or_stop(steps, signals)
                        advance(note=self.monitor.note)
                        if self._is_due(config.eval_every, progress.step):
                            break
                        if self._is_due(config.save_every, progress.step):
                            self.save()
                    self.save()
                    self._stop_on([number for own in self.ranks.gather(signals) for number in own])
                self._validate_if_due()
        self._export()

    def _stop_on(self, signals: list[int]) -> None:
        if signals:
            self.save()
            console.say(
                f"Stopped after step {self.progress.step}; the same command resumes from step {self._saved_step}."
            )
            raise SystemExit(128 + signals[0])

    def _step_or_stop(self, steps: Iterator[StepData], signals: list[int]) -> None:
        started = time.perf_counter()
        data = StepData([], 0, [], [], 0)

        def report() -> _RankReport:
            nonlocal data
            data = next(steps)
            is_due = not self.config.save_every and time.monotonic() - self._saved_at > 60 * self.config.save_minutes
            return _RankReport(
                data.tokens, len(data.batches), data.places, data.skipped, data.cuts, list(signals), is_due
            )

        try:
            reports = self.ranks.each(report)
            wait_s = time.perf_counter() - started
            self._stop_on([number for own in reports for number in own.signals])
            if reports[0].save_is_due:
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
        for name in ("samples", "skipped_rows", "cut_sequences"):
            setattr(self.progress, name, getattr(before, name))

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
        config, step = self.config, self.progress.step
        stage = self.curriculum.stage_at(step)
        if step and step == stage.first_step:  # As if the second stage were a run of its own.
            self.engine.load_optimizer(OptimizerState({}, {}, {}))
        lr = self.set_rate(step)
        torch.manual_seed(mix(config.seed, step, self.ranks.rank))
        tokens = sum(own.tokens for own in reports)
        most_batches = max(own.batches for own in reports)
        outcome = self.engine.step(data.batches, most_batches, max(tokens, 1), self._filler, data.recut)
        step += 1
        self.progress.step = step
        places = [place for own in reports for place in own.places]
        is_logged = step == 1 or self._is_due(config.log_every, step) or self._is_due(config.eval_every, step)
        self.monitor.add(StepFacts(step, len(places), tokens, lr, wait_s, places, is_logged), outcome)

    def _current(self, *, merged: bool) -> Bundle:
        weights = to_fairseq(self.engine.weights(), self.bundle.vocabulary.size)
        return replace(self.bundle, weights=merge_adapters(weights, self.config.lora_scale) if merged else weights)

    def save(self) -> None:
        self.monitor.catch_up()
        # While steps are not finite the weights may be the cause, and must not push out a good checkpoint.
        if self.progress.step == self._saved_step or self.monitor.bad_steps_in_a_row:
            return
        bundle, optimizer = self._current(merged=False), self.engine.optimizer_state()

        def write() -> bool:
            is_written = self.run.checkpoints.write(bundle, self.config.lora_scale, optimizer, self.progress)
            self.run.checkpoints.prune(self.config.keep_checkpoints, self.run.best_step())
            return is_written

        if self.ranks.first(write):
            self._saved_step = self.progress.step
        self._saved_at = time.monotonic()

    def _validate_if_due(self) -> None:
        config, step, validation = self.config, self.progress.step, self.curriculum.validation
        output = self.run.validation(step)
        if not validation or not self._is_due(config.eval_every, step):
            return
        if self.ranks.first((output / SCORES_FILE).exists):  # It was done before the run was interrupted.
            return
        bundle = self._current(merged=True)
        self.engine.release_memory()
        predictor = Predictor(bundle, self.ranks.device, config.precision, config.decoder)
        model = {"name": f"{self.run.path} at step {step}", "fingerprint": bundle.fingerprint()}
        try:
            scores = validation.run(predictor, output, Decoding("free"), model, self.ranks, overwrite=True)
        except OSError as error:  # A full disk must not end the run, whose checkpoint it may have cost too.
            console.say(f"{output} could not be written ({error.strerror or error}); training goes on.")
            return
        console.say(f"Step {step}: validation score {headline(scores):.2f}")
        if self.log:
            overall = {f"valid_{name}": scores[name] for name in ("aggregate", "sensitivity", "text_aggregate")}
            self.log.add(step, overall | {f"valid/{name}": task["mean"] for name, task in scores["tasks"].items()})

    def _export(self) -> None:
        if self.monitor.bad_steps_in_a_row > 1:
            raise UserError(
                f"step {self.progress.step}: the last steps were not finite, so no model is exported; try a lower lr"
            )
        bundle = self._current(merged=True)

        def write() -> None:
            self.run.set_model_aside()
            with atomic(self.run.model) as partial:
                write_folder(bundle, partial)
                write_json(partial / EXPORT_FILE, {"step": self.progress.step})

        self.ranks.first(write)
