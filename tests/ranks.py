"""Starts ranks with no launcher over them, so that each has to end by itself."""

import subprocess
import tempfile
from contextlib import ExitStack

from mi_fast.runtime.launch import _free_port


def local_ranks(environment, count):
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port()), "WORLD_SIZE": str(count)}
    return [environment | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]


def run_together(commands, environments, timeout_s, meanwhile=lambda processes: None):
    """Each command's status and output."""
    with ExitStack() as stack:
        processes, logs = [], []
        for command, environment in zip(commands, environments, strict=True):
            log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            process = subprocess.Popen(list(map(str, command)), env=environment, stdout=log, stderr=subprocess.STDOUT)
            stack.callback(process.wait)
            stack.callback(process.kill)
            processes.append(process)
            logs.append(log)
        meanwhile(processes)
        statuses = [process.wait(timeout_s) for process in processes]
        for log in logs:
            log.seek(0)
        return [(status, log.read()) for status, log in zip(statuses, logs)]
