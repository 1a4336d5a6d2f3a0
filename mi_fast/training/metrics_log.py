"""metrics.jsonl and TensorBoard events."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from mi_fast.runtime.console import say
from mi_fast.runtime.files import write_text

METRICS_FILE = "metrics.jsonl"
EVENTS_FOLDER = "tensorboard"

Metrics = Mapping[str, float | None]


def read_metrics(run: Path) -> list[dict]:
    """Without a line that an interruption cut off."""
    path = run / METRICS_FILE
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}\n") and "\0" not in line]


class MetricsLog:
    """Forgets the steps after `step`, which the run is about to repeat."""

    def __init__(self, run: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._path, self._lines = run / METRICS_FILE, [line for line in read_metrics(run) if line["step"] <= step]
        self._events = SummaryWriter(str(run / EVENTS_FOLDER), purge_step=step + 1, flush_secs=10)
        self._is_behind, self._failed = False, set[str]()
        self._rewrite()

    def _rewrite(self) -> None:
        write_text(self._path, "".join(json.dumps(line) + "\n" for line in self._lines))

    def _append(self) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(self._lines[-1]) + "\n")

    def _attempt(self, name: str, write: Callable[[], object]) -> bool:
        """A full disk must not end the run."""
        try:
            write()
        except OSError as error:
            if name not in self._failed:
                say(f"{name} could not be written ({error.strerror}); training goes on.")
            self._failed.add(name)
            return False
        return True

    def last(self, name: str) -> float | None:
        return next((line[name] for line in reversed(self._lines) if name in line), None)

    def add(self, step: int, metrics: Metrics) -> None:
        """Metrics for the step that was logged last join its line."""
        joins = bool(self._lines) and self._lines[-1]["step"] == step
        self._lines.append((self._lines.pop() if joins else {"step": step}) | dict(metrics))
        self._is_behind = not self._attempt(METRICS_FILE, self._rewrite if joins or self._is_behind else self._append)
        self._attempt("TensorBoard", lambda: self._add_events(step, metrics))

    def _add_events(self, step: int, metrics: Metrics) -> None:
        for name, value in metrics.items():
            if value is not None:
                self._events.add_scalar(name, value, step)

    def close(self) -> None:
        self._attempt("TensorBoard", self._events.close)
