"""Logs to Weights & Biases. Its own variables, such as WANDB_PROJECT and WANDB_MODE, say where."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mi_fast.training.trackers.tracker import DEFAULT_PROJECT, Tracker

_ID_BYTES = 8


class WeightsAndBiases(Tracker):
    name = "wandb"
    destination = "Weights & Biases"

    def _start(self, run: Path, keys: Mapping[str, Any], earlier_id: str | None) -> str:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # The user asked for metrics to be sent, and no more.
        import wandb

        self._run = wandb.init(
            id=earlier_id or secrets.token_hex(_ID_BYTES),
            resume="allow" if earlier_id else None,
            project=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
            name=os.environ.get("WANDB_NAME", run.resolve().name),
            dir=os.environ.get("WANDB_DIR", str(run)),
            config=dict(keys),
            allow_val_change=True,
            settings=wandb.Settings(console="off"),  # Notices quote rows, which are not its to upload.
        )
        # Its own step may never go back or come twice, and ours does both.
        self._run.define_metric("*", step_metric="step")
        return self._run.id

    def _log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.log({"step": step, **metrics})

    def _finish(self, *, has_ended_well: bool) -> None:
        self._run.finish(exit_code=0 if has_ended_well else 1)
