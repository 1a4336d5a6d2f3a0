"""metrics.jsonl and TensorBoard events."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from mi_fast.runtime.console import say
from mi_fast.runtime.files import write_text
from mi_fast.training.events import EVENTS_FOLDER, EventsFile

METRICS_FILE = "metrics.jsonl"

Metrics = Mapping[str, float | None]


def read_metrics(run: Path) -> list[dict]:
    """Without a line that an interruption cut off."""
    path = run / METRICS_FILE
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}\n") and "\0" not in line]


class MetricsLog:
    """Forgets the steps after `step`, which the run is about to repeat."""

    def __init__(self, run: Path, step: int) -> None:
        self._path = run / METRICS_FILE
        self._lines = [line for line in read_metrics(run) if line["step"] <= step]
        self._events = EventsFile(run, first_step=step + 1)
        self._is_behind = False  # Whether the file lacks lines that could not be written.
        self._failed: set[Path] = set()
        self._rewrite()

    def _rewrite(self) -> None:
        write_text(self._path, "".join(json.dumps(line) + "\n" for line in self._lines))

    def _append(self) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(self._lines[-1]) + "\n")

    def _attempt(self, path: Path, write: Callable[[], object]) -> bool:
        """A full disk must not end the run."""
        try:
            write()
        except OSError as error:
            if path not in self._failed:
                say(f"{path} could not be written ({error.strerror}); training goes on.")
            self._failed.add(path)
            return False
        return True

    def last(self, name: str) -> float | None:
        return next((line[name] for line in reversed(self._lines) if name in line), None)

    def add(self, step: int, metrics: Metrics) -> None:
        """Metrics for the step that was logged last join its line."""
        joins = bool(self._lines) and self._lines[-1]["step"] == step
        if not joins:
            self._lines.append({"step": step})
        self._lines[-1].update(metrics)
        write = self._rewrite if joins or self._is_behind else self._append
        self._is_behind = not self._attempt(self._path, write)
        self._attempt(self._path.with_name(EVENTS_FOLDER), lambda: self._events.add(step, metrics))
