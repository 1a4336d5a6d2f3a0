"""Starts a command once for each GPU of this machine."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from mi_fast.runtime.errors import UserError

_PARENT = "MI_FAST_LAUNCHER_PID"
_GRACE_S = 5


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
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_ranks(count: int, arguments: Sequence[str]) -> int:
    """Runs `mi-fast arguments` as `count` ranks, passing signals on. Returns the first failure's status, or 0."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    ranks = []
    for rank in range(count):
        own = {**shared, "RANK": rank, "LOCAL_RANK": rank, _PARENT: os.getpid()}
        environment = os.environ | {name: str(value) for name, value in own.items()}
        # A group of its own, or Ctrl-C would reach each rank twice.
        ranks.append(subprocess.Popen([sys.executable, "-m", "mi_fast", *arguments], env=environment, process_group=0))

    def forward(number: int, _: object) -> None:
        for process in ranks:
            process.send_signal(number)

    handlers = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        while None in (statuses := [process.poll() for process in ranks]) and not any(statuses):
            time.sleep(0.05)
        deadline = time.monotonic() + _GRACE_S
        while None in [process.poll() for process in ranks] and time.monotonic() < deadline:
            time.sleep(0.05)
        status = next(filter(None, statuses), 0)
        return 128 - status if status < 0 else status
    finally:
        for process in ranks:
            process.kill()
            process.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)
