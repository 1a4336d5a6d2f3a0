"""metrics.jsonl, which has a line for each logged step: its log sink, and its reader."""

import json
from collections.abc import Mapping
from pathlib import Path

from mi_fast.runtime.files import write_text

METRICS_FILE = "metrics.jsonl"


def read_metrics(run: Path) -> list[dict]:
    """Without a line that an interruption cut off, or that a crash of the machine filled with zeros."""
    path = run / METRICS_FILE
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}\n") and "\0" not in line]


def last_logged(run: Path, name: str) -> float | None:
    for line in reversed(read_metrics(run)):
        if name in line:
            return line[name]
    return None


class MetricsFile:
    def __init__(self, run: Path, step: int) -> None:
        self.destination = run / METRICS_FILE
        self._lines = [line for line in read_metrics(run) if line["step"] <= step]
        self._is_behind = False  # Whether the file lacks lines that could not be written.
        self._rewrite()

    def add(self, step: int, metrics: Mapping[str, float | None]) -> None:
        """Metrics for the step that was logged last join its line. If it raises OSError, the next call catches up."""
        joins_last_line = bool(self._lines) and self._lines[-1]["step"] == step
        if not joins_last_line:
            self._lines.append({"step": step})
        self._lines[-1].update(metrics)
        try:
            if joins_last_line or self._is_behind:
                self._rewrite()
            else:
                self._append()
        except OSError:
            self._is_behind = True
            raise
        self._is_behind = False

    def close(self) -> None:
        """The file is open only while it is written."""

    def _rewrite(self) -> None:
        write_text(self.destination, "".join(json.dumps(line) + "\n" for line in self._lines))

    def _append(self) -> None:
        with self.destination.open("a") as file:
            file.write(json.dumps(self._lines[-1]) + "\n")
