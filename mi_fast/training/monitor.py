"""Follows the steps' outcomes without making the device wait: logs them, and stops a run that has diverged."""

import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError, first_few
from mi_fast.training.checkpoints import Progress
from mi_fast.training.log_sinks import MetricsLog

MAX_BAD_STEPS_IN_A_ROW = 5

_ROWS_NAMED = 8  # In a message about a bad step.


class StepFacts(NamedTuple):
    """What the host knows of a step without asking the device."""

    step: int
    samples: int
    tokens: int
    lr: float
    wait_s: float
    places: list[str]
    is_logged: bool


class _Unread(NamedTuple):
    facts: StepFacts
    outcome: Tensor  # From `Engine.step`.
    arrival: torch.cuda.Event | None  # Of the outcome's copy on the host, if it comes from a GPU.


@dataclass
class _Window:
    """Sums over the steps since the last one that was logged."""

    started: float = field(default_factory=time.perf_counter)
    loss_sum: float = 0
    tokens: int = 0
    samples: int = 0
    wait_s: float = 0


class Monitor:
    """With `scales_loss`, an overflow of the gradient alone is the loss scale finding its level, not divergence."""

    def __init__(self, progress: Progress, log: MetricsLog | None, scales_loss: bool) -> None:
        self._progress = progress
        self._log = log
        self._scales_loss = scales_loss
        self._unread: deque[_Unread] = deque()
        self._window = _Window()
        self.bad_steps_in_a_row = 0
        self.note = ""  # The latest loss and speed, for the progress bar.
        self.notes = 0  # How many there have been.

    def add(self, facts: StepFacts, outcome: Tensor) -> None:
        """On a GPU it reads the step before this one, so that the device always has a step queued."""
        arrival = None
        if outcome.is_cuda:
            outcome = outcome.to("cpu", non_blocking=True)
            arrival = torch.cuda.Event()
            arrival.record()
        self._unread.append(_Unread(facts, outcome, arrival))
        self.catch_up(leave=1 if arrival else 0)

    def restart_clock(self) -> None:
        """After a pause, such as a validation, that should not count against the speed."""
        self._window.started = time.perf_counter()
        self._window.samples = 0
        self._window.wait_s = 0

    def catch_up(self, leave: int = 0) -> None:
        """Reads all steps but the last `leave`."""
        while len(self._unread) > leave:
            facts, outcome, arrival = self._unread.popleft()
            if arrival:
                arrival.synchronize()
            loss, norm, skipped = outcome.tolist()
            self._read(facts, loss, norm, is_skipped=bool(skipped))

    def _read(self, facts: StepFacts, loss: float, norm: float, *, is_skipped: bool) -> None:
        window = self._window
        window.samples += facts.samples
        window.wait_s += facts.wait_s
        if math.isfinite(loss):
            window.loss_sum += loss * facts.tokens
            window.tokens += facts.tokens
        if is_skipped:
            self._progress.skipped_steps += 1

        is_scale_too_high = self._scales_loss and math.isfinite(loss)
        if is_skipped and not is_scale_too_high:
            self._count_bad_step(facts)
        else:
            self.bad_steps_in_a_row = 0
        if facts.is_logged:
            self._write(facts, None if is_skipped else norm)

    def _count_bad_step(self, facts: StepFacts) -> None:
        self.bad_steps_in_a_row += 1
        rows = first_few(facts.places, _ROWS_NAMED)
        if self.bad_steps_in_a_row >= MAX_BAD_STEPS_IN_A_ROW:
            raise UserError(
                f"step {facts.step}: {self.bad_steps_in_a_row} steps in a row were not finite, the last on rows "
                f"{rows}; the checkpoints are from before that. Try a lower lr"
            )
        say(f"Step {facts.step} is skipped: its gradient is not finite. Rows: {rows}")

    def _write(self, facts: StepFacts, norm: float | None) -> None:
        window = self._window
        self._window = _Window()
        seconds = self._window.started - window.started
        samples_per_s = window.samples / seconds
        loss = window.loss_sum / window.tokens if window.tokens else None
        self.note = f"loss {math.nan if loss is None else loss:.3f}, {samples_per_s:,.1f} samples/s"
        self.notes += 1
        if self._log is None:
            return
        metrics = {
            "loss": loss,
            "lr": facts.lr,
            "samples_per_s": samples_per_s,
            "grad_norm": norm,
            "data_wait": window.wait_s / seconds,
            "skipped_steps": self._progress.skipped_steps,
            "skipped_rows": self._progress.skipped_rows,
            "cut_sequences": self._progress.cut_sequences,
        }
        self._log.add(facts.step, metrics)
