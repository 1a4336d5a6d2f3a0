"""Logs to MLflow. Its own variables, MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME, say where."""

import os
import re
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mi_fast.runtime.console import say
from mi_fast.training.trackers.tracker import DEFAULT_PROJECT, Tracker

_NOT_IN_A_NAME = re.compile(r"[^\w\-/ ]|/(?=/|$)")  # A task may be called anything, and MLflow's names are paths.
_LONGEST_NAME = 250


class MLflow(Tracker):
    """It sends from a thread, since the client retries for minutes when a server is down."""

    name = "mlflow"
    destination = "MLflow"

    def _start(self, run: Path, keys: Mapping[str, Any], earlier_id: str | None) -> str:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # The user asked for metrics to be sent, and no more.
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        self._client = MlflowClient()
        self._unsent: list[Any] = []
        self._sender = ThreadPoolExecutor(max_workers=1)
        self._sending: Future[None] | None = None

        tracked = self._earlier_run(earlier_id) or self._new_run(run.resolve().name)
        self._id = tracked.info.run_id
        self._client.update_run(self._id, status="RUNNING")
        stored = tracked.data.params
        written = {key: str(value) for key, value in keys.items()}
        # A parameter can never change, so a tag holds the value that a run went on with.
        new = [Param(key, value) for key, value in written.items() if key not in stored]
        changed = [RunTag(f"now.{key}", value) for key, value in written.items() if stored.get(key, value) != value]
        self._client.log_batch(self._id, params=new, tags=changed)
        return self._id

    def _earlier_run(self, earlier_id: str | None) -> Any:
        from mlflow.exceptions import MlflowException

        if earlier_id is None:
            return None
        try:
            tracked = self._client.get_run(earlier_id)
            if tracked.info.lifecycle_stage == "active":
                return tracked
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        say(f"MLflow no longer has the run {earlier_id}, so a new one gets all the metrics.")
        return None

    def _new_run(self, name: str) -> Any:
        project = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_PROJECT)
        experiment = self._client.get_experiment_by_name(project)
        experiment_id = experiment.experiment_id if experiment else self._client.create_experiment(project)
        return self._client.create_run(experiment_id, run_name=name)

    def _log(self, step: int, metrics: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now_ms = time.time_ns() // 10**6
        for name, value in metrics.items():
            self._unsent.append(Metric(_NOT_IN_A_NAME.sub("_", name)[:_LONGEST_NAME], value, now_ms, step))
        earlier = self._sending
        if earlier is None or earlier.done():
            self._sending = self._sender.submit(self._send)
            if earlier:
                earlier.result()  # Raises what it met.

    def _send(self) -> None:
        """What fails stays unsent, for the next try. Meanwhile the loop only appends."""
        metrics = list(self._unsent)
        self._client.log_batch(self._id, metrics=metrics)
        del self._unsent[: len(metrics)]

    def _finish(self, *, has_ended_well: bool) -> None:
        self._sender.shutdown()
        self._send()
        self._client.set_terminated(self._id, "FINISHED" if has_ended_well else "KILLED")
