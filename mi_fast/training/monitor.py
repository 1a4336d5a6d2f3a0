"""Follows the steps' outcomes without making the device wait: logs them, and stops a run that has diverged."""

import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError
from mi_fast.training.checkpoints import Progress
from mi_fast.training.metrics_log import MetricsLog

MAX_BAD_STEPS_IN_A_ROW = 5


class StepFacts(NamedTuple):
    step: int
    samples: int
    tokens: int
    lr: float
    wait_s: float
    places: list[str]
    is_logged: bool


@dataclass
class _Window:
    started: float = field(default_factory=time.perf_counter)
    loss_sum: float = 0
    tokens: int = 0
    samples: int = 0
    wait_s: float = 0


class Monitor:
    """With `scales_loss`, an overflow of the gradient alone is the loss scale finding its level, not divergence."""

    def __init__(self, progress: Progress, log: MetricsLog | None, scales_loss: bool) -> None:
        self._progress, self._log, self._scales_loss = progress, log, scales_loss
        self._pending: deque[tuple[StepFacts, Tensor, torch.cuda.Event | None]] = deque()
        self._window = _Window()
        self.bad_steps_in_a_row = 0
        self.note = ""

    def add(self, facts: StepFacts, outcome: Tensor) -> None:
        """Reads the step before this one, so that the device always has a step queued."""
        event = None
        if outcome.is_cuda:
            outcome, event = outcome.to("cpu", non_blocking=True), torch.cuda.Event()
            event.record()
        self._pending.append((facts, outcome, event))
        self.catch_up(leave=1 if event else 0)

    def restart_clock(self) -> None:
        self._window.started, self._window.samples, self._window.wait_s = time.perf_counter(), 0, 0

    def catch_up(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            facts, outcome, event = self._pending.popleft()
            if event:
                event.synchronize()
            self._read(facts, *outcome.tolist())

    def _read(self, facts: StepFacts, loss: float, norm: float, skipped: float) -> None:
        window = self._window
        window.samples, window.wait_s = window.samples + facts.samples, window.wait_s + facts.wait_s
        self._progress.skipped_steps += bool(skipped)
        if math.isfinite(loss):
            window.loss_sum, window.tokens = window.loss_sum + loss * facts.tokens, window.tokens + facts.tokens
        is_bad = skipped and not (self._scales_loss and math.isfinite(loss))
        self.bad_steps_in_a_row = self.bad_steps_in_a_row + 1 if is_bad else 0
        if is_bad:
            rows = ", ".join(facts.places[:8]) + (f" and {len(facts.places) - 8} more" if len(facts.places) > 8 else "")
            if self.bad_steps_in_a_row >= MAX_BAD_STEPS_IN_A_ROW:
                raise UserError(
                    f"step {facts.step}: {self.bad_steps_in_a_row} steps in a row were not finite, the last on rows "
                    f"{rows}; the checkpoints are from before that. Try a lower lr"
                )
            say(f"Step {facts.step} is skipped: its gradient is not finite. Rows: {rows}")
        if facts.is_logged:
            self._write(facts, None if skipped else norm)

    def _write(self, facts: StepFacts, norm: float | None) -> None:
        window, self._window = self._window, _Window()
        seconds = self._window.started - window.started
        loss = window.loss_sum / window.tokens if window.tokens else None
        self.note = f"loss {math.nan if loss is None else loss:.3f}, {window.samples / seconds:,.1f} samples/s"
        metrics = {"loss": loss, "lr": facts.lr, "samples_per_s": window.samples / seconds, "grad_norm": norm}
        metrics["data_wait"] = window.wait_s / seconds
        metrics |= {name: getattr(self._progress, name) for name in ("skipped_steps", "skipped_rows", "cut_sequences")}
        if self._log:
            self._log.add(facts.step, metrics)
