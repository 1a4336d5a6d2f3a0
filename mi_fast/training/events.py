"""The log sink for TensorBoard. Its own writer uses a thread, which a full disk ends for good, with a traceback."""

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

EVENTS_FOLDER = "tensorboard"
EVENTS_PREFIX = "events.out.tfevents."


class EventsFile:
    """A new file for each start of a run. It tells TensorBoard to drop what earlier ones say of later steps."""

    def __init__(self, run: Path, step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        seconds, nanoseconds = divmod(time.time_ns(), 10**9)  # Files are read in the order of their names.
        self.destination = run / EVENTS_FOLDER
        self._path = self.destination / f"{EVENTS_PREFIX}{seconds}.{nanoseconds:09d}"
        self._written_bytes = 0
        self._pending = io.BytesIO()
        self._queue(Event(wall_time=time.time(), file_version="brain.Event:2"))
        self._queue(Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def _queue(self, event: Any) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        RecordWriter(self._pending).write(event.SerializeToString())

    def add(self, step: int, metrics: Mapping[str, float | None]) -> None:
        """If it raises OSError, the next call makes up for it."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary

        known = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items() if value is not None]
        self._queue(Event(wall_time=time.time(), step=step, summary=Summary(value=known)))
        self.destination.mkdir(exist_ok=True)
        with self._path.open("ab") as file:
            os.ftruncate(file.fileno(), self._written_bytes)  # Half a record would hide all that follow it.
            file.write(self._pending.getvalue())
        self._written_bytes += self._pending.tell()
        self._pending = io.BytesIO()

    def close(self) -> None:
        """The file is open only while it is written."""
