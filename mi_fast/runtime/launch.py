"""Starts a command once for each GPU of this machine, and tells a rank how it was started and how it is ending.

torch's launcher can start the ranks too, as it does for several nodes. `--gpus` does not use it, because:

- It ends with a traceback and status 1 after a signal or a failure, in place of the rank's one line and status.
- It does not pass on a second Ctrl-C, which is how a user ends a rank that is saving.
- It kills the ranks a fixed time after a signal, 30 seconds by default, even in the middle of that save.
"""

import math
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.signals import handling_signals, status_after_signal

_PARENT = "MI_FAST_LAUNCHER_PID"
_GRACE_S = 5  # For the other ranks to end by themselves, after one has failed.
_POLL_S = 0.05
_LAUNCHER_POLL_S = 0.2

_exit_status = 0


def is_rank() -> bool:
    """Whether a launcher (ours, deepspeed or torchrun) started this process."""
    return {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


def ranks_to_start(gpus: int | None) -> int:
    """1 means that this process does the work itself. Without a GPU, the ranks asked for run on the CPU."""
    if is_rank():
        if gpus not in (None, int(os.environ["WORLD_SIZE"])):
            raise UserError(f"--gpus {gpus} clashes with the launcher's {os.environ['WORLD_SIZE']} ranks; drop --gpus")
        return 1
    import torch

    visible = torch.cuda.device_count()
    if gpus and visible and gpus > visible:
        raise UserError(f"--gpus {gpus} asks for more than the {visible} visible")
    return gpus or max(visible, 1)


def end_with_launcher() -> None:
    """A rank that outlived a killed launcher would keep the run folder locked."""
    if _PARENT not in os.environ:
        return
    launcher = int(os.environ.pop(_PARENT))

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(_LAUNCHER_POLL_S)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def noting_failure() -> Iterator[None]:
    """Python does not tell its exit handlers the status, and a rank's must know it."""
    global _exit_status
    _exit_status = 0
    try:
        yield
    except SystemExit as ending:
        if isinstance(ending.code, int):
            _exit_status = ending.code
        elif ending.code is not None:  # A message, which Python prints before it exits with 1.
            _exit_status = 1
        raise


def failure_status() -> int:
    """For exit handlers: the status with which this process is ending, as far as it is known."""
    is_interactive = hasattr(sys, "ps1")
    died_of_an_exception = hasattr(sys, "last_value") and not is_interactive  # Python sets it for an uncaught one.
    return _exit_status or int(died_of_an_exception)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _start_ranks(count: int, arguments: Sequence[str]) -> list[subprocess.Popen]:
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": _free_port(),
        "WORLD_SIZE": count,
        "LOCAL_WORLD_SIZE": count,
        _PARENT: os.getpid(),
    }
    command = [sys.executable, "-m", "mi_fast", *arguments]
    ranks = []
    for rank in range(count):
        own = shared | {"RANK": rank, "LOCAL_RANK": rank}
        environment = os.environ | {name: str(value) for name, value in own.items()}
        # A group of its own, or Ctrl-C would reach each rank twice.
        ranks.append(subprocess.Popen(command, env=environment, process_group=0))
    return ranks


def _first_failure(ranks: Sequence[subprocess.Popen]) -> int:
    """Waits for all ranks, or until shortly after one has failed. Returns its status as a shell would, or 0."""
    failure = 0
    deadline = math.inf
    while True:
        statuses = [process.poll() for process in ranks]
        if not failure and any(statuses):
            failure = next(status for status in statuses if status)
            deadline = time.monotonic() + _GRACE_S
        if None not in statuses or time.monotonic() > deadline:
            return status_after_signal(-failure) if failure < 0 else failure  # Popen negates a signal's number.
        time.sleep(_POLL_S)


def run_ranks(count: int, arguments: Sequence[str]) -> int:
    """Runs `mi-fast arguments` as `count` ranks, passing signals on. Returns the first failure's status, or 0."""
    ranks = _start_ranks(count, arguments)

    def forward(number: int) -> None:
        for process in ranks:
            process.send_signal(number)

    with handling_signals(forward):
        try:
            return _first_failure(ranks)
        finally:
            for process in ranks:
                process.kill()
                process.wait()
