"""Where a run's metrics go. A new logger is a file with a `LogSink` in it, and a line in `SINKS` or `TRACKERS`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Protocol

from mi_fast.runtime.console import say
from mi_fast.training.events import EventsFile
from mi_fast.training.metrics_log import MetricsFile
from mi_fast.training.trackers.ml_flow import MLflow
from mi_fast.training.trackers.weights_and_biases import WeightsAndBiases

Metrics = Mapping[str, float | None]  # None where a step has no value, such as the gradient's norm of a skipped one.


class LogSink(Protocol):
    """Only the first rank has sinks."""

    @property
    def destination(self) -> Path | str:
        """What a notice calls it."""

    def add(self, step: int, metrics: Metrics) -> None:
        """A step may come twice: with its training metrics, and with its validation's. An OSError is forgiven."""

    def close(self) -> None:
        """When the loop ends, well or not."""


# Each is given the run's folder and the step that the run goes on from. Later steps are about to be repeated,
# so a sink forgets what it has of them.
SINKS: list[Callable[[Path, int], LogSink]] = [
    MetricsFile,
    EventsFile,
]
TRACKERS: dict[str, Callable[[Path, int], LogSink]] = {  # By their names in `log_to`.
    WeightsAndBiases.name: WeightsAndBiases,
    MLflow.name: MLflow,
}


class MetricsLog:
    """Hands metrics to every sink. One that cannot write, as on a full disk, stops neither the run nor the others."""

    def __init__(self, run: Path, step: int, trackers: Iterable[str] = ()) -> None:
        self._sinks: list[LogSink] = []
        self._failed: set[Path | str] = set()  # Each is named only once.
        try:
            for open_sink in (*SINKS, *(TRACKERS[name] for name in dict.fromkeys(trackers))):
                self._sinks.append(open_sink(run, step))
        except BaseException:
            self.close()
            raise

    def add(self, step: int, metrics: Metrics) -> None:
        for sink in self._sinks:
            try:
                sink.add(step, metrics)
            except OSError as error:
                self._say_failed(sink, error)

    def close(self) -> None:
        for sink in self._sinks:
            try:
                sink.close()
            except OSError as error:
                self._say_failed(sink, error)

    def _say_failed(self, sink: LogSink, error: OSError) -> None:
        if sink.destination not in self._failed:
            say(f"{sink.destination} could not be written ({error.strerror or error}); training goes on.")
        self._failed.add(sink.destination)
