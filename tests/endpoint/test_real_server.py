"""`openai:NAME` against `transformers serve`, with a tiny model."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import mi_fast
from tests.support import write_squares

for module in ("transformers", "fastapi", "uvicorn", "openai"):
    pytest.importorskip(module, reason="`transformers serve` is not installed")


def wait_for_port(port, process):
    while process.poll() is None:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.2)
    pytest.fail("the server has ended")


def test_the_server_gives_the_answers_of_the_same_model_run_here(tmp_path):
    from tests.tiny_vlms import write_tiny_vlm

    folder = write_tiny_vlm("idefics3", tmp_path / "model")
    rows = write_squares(tmp_path, count=3)
    asking = {"image_root": tmp_path, "instructions": tmp_path / "instructions.yaml", "decode": "free", "max_tokens": 6}
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    command = ["-m", "transformers.cli.transformers", "serve", folder, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([sys.executable, *command], env=os.environ | {"HF_HUB_OFFLINE": "1"}) as server:
        try:
            local = mi_fast.load(folder).predict(rows, **asking)
            wait_for_port(port, server)
            served = mi_fast.load(f"openai:{folder}", endpoint=f"http://127.0.0.1:{port}/v1").predict(rows, **asking)
        finally:
            server.terminate()
    answers = [result["prediction"] for result in served]
    assert answers == [result["prediction"] for result in local]
    assert len(set(answers)) > 3  # They depend on the picture and the prompt.
