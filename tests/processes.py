"""Starts the product as users do, in processes of its own."""

import os
import socket
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
MI_FAST = [sys.executable, "-m", "mi_fast"]
_FAILS_IF_TORCH_IS_IMPORTED = """
import sys
from mi_fast.cli.main import main
try:
    main()
finally:
    assert "torch" not in sys.modules
"""
MI_FAST_WITHOUT_TORCH = [sys.executable, "-c", _FAILS_IF_TORCH_IS_IMPORTED]


def environment():
    own = {
        "PYTHONPATH": str(ROOT),
        "OMP_NUM_THREADS": "1",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    return {name: value for name, value in os.environ.items() if name != "LOCAL_RANK"} | own


def deepspeed_command(ranks, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = Path(sys.executable).with_name("deepspeed")
    return [str(part) for part in (launcher, "--num_gpus", ranks, "--master_port", port, *arguments)]


def key_values(keys):
    return [f"{key}={value}" for key, value in keys.items()]


def wait_until(condition, process, timeout_s=300):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert process.poll() is None, "the process ended too early"
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)
