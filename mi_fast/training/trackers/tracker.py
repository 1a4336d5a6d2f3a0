"""What the trackers share: one run of theirs for one of ours, however often it is resumed."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json_object, read_yaml, write_json
from mi_fast.training.config import CONFIG_FILE
from mi_fast.training.metrics_log import read_metrics

TRACKERS_FILE = "trackers.json"  # Each tracker's id for the run.
DEFAULT_PROJECT = "mi_fast"


class Tracker(ABC):
    """A `LogSink`. A tracker cannot forget, so steps that are repeated after a crash appear twice."""

    name: str  # As `log_to` has it.
    destination: str

    def __init__(self, run: Path, step: int) -> None:
        ids = read_json_object(run / TRACKERS_FILE)
        earlier_id = ids.get(self.name) if step else None
        keys, _ = read_yaml(run / CONFIG_FILE)
        try:
            own_id = self._start(run, keys, earlier_id)
            if own_id != earlier_id:  # It may have been asked for in the middle of the run.
                for line in read_metrics(run):
                    self.add(line.pop("step"), line)
        except Exception as error:  # These libraries raise many kinds, which differ between their versions.
            raise UserError(f"log_to={self.name}: {self.destination} did not start: {error}") from None
        write_json(run / TRACKERS_FILE, ids | {self.name: own_id})

    def add(self, step: int, metrics: Mapping[str, float | None]) -> None:
        with _as_os_error():
            self._log(step, {name: value for name, value in metrics.items() if value is not None})

    def close(self) -> None:
        has_ended_well = sys.exception() is None  # The loop closes its sinks while an error passes through it.
        with _as_os_error():
            self._finish(has_ended_well=has_ended_well)

    @abstractmethod
    def _start(self, run: Path, keys: Mapping[str, Any], earlier_id: str | None) -> str:
        """Goes on with the earlier run if there is one. Returns the id of the run that it logs to."""

    @abstractmethod
    def _log(self, step: int, metrics: Mapping[str, float]) -> None: ...

    @abstractmethod
    def _finish(self, *, has_ended_well: bool) -> None: ...


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Training forgives that kind. No tracker's fault may end a run that has begun."""
    try:
        yield
    except Exception as error:
        raise OSError(str(error)) from None
