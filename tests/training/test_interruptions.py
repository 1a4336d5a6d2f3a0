"""Real processes, killed and signalled, then started again with the same command."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest
import torch

from mi_fast.runtime.errors import UserError
from tests.processes import MI_FAST, ROOT, deepspeed_command, environment, key_values, wait_until
from tests.support import QUICK, largest_difference, quick_train, read_jsonl, weights_of, write_jsonl


@pytest.fixture
def one_thread():
    """As in the child processes: the number of threads decides the order of sums."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@contextmanager
def started(command, log):
    with log.open("a") as file:
        process = subprocess.Popen(command, env=environment(), stdout=file, stderr=file, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def logged_steps(run):
    path = run / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


def saved_steps(run):
    return [int(path.name[5:]) for path in sorted(run.glob("checkpoints/step-*"))]


def is_saving(run, step):
    """Or is past that save, should this process have slept through it."""
    return (run / f"checkpoints/.step-{step:08d}.partial/settings.json").exists() or logged_steps(run) > step


def assert_same_run(first, second):
    assert largest_difference(weights_of(first / "model"), weights_of(second / "model")) == 0
    histories = [
        [(m["step"], m["loss"], m["lr"]) for m in read_jsonl(run / "metrics.jsonl")] for run in (first, second)
    ]
    assert histories[0] == histories[1]


def test_kills_and_signals_across_epochs_and_stages_change_no_bit(squares, tmp_path, one_thread):
    texts = [{"instruction": "Count: <N>", "n": n, "target": n + 1} for n in range(10)]
    keys = {"mixture": "sequential", "text_data": write_jsonl(tmp_path / "texts.jsonl", texts)}
    keys |= {"text_steps": 8, "steps": 40, "save_every": 3, "log_every": 1}
    run, log = tmp_path / "run", tmp_path / "log"
    command = [*MI_FAST, "train", *key_values(QUICK | keys | {"data": squares, "output": run})]

    with started(command, log) as process:  # In the first stage's second epoch, and in the middle of a save.
        wait_until(lambda: is_saving(run, 6), process)
        process.kill()
    with started(command, log) as process:
        wait_until(lambda: logged_steps(run) >= 10, process)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(UserError, match="another live process"):
            quick_train(squares, run, **keys)
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        assert process.wait(120) == 128 + signal.SIGTERM
    assert saved_steps(run)[-1] == logged_steps(run) < 48
    with started(command, log) as process:
        wait_until(lambda: logged_steps(run) >= 22, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 128 + signal.SIGINT
    assert saved_steps(run)[-1] == logged_steps(run) < 48

    quick_train(squares, run, **keys)
    quick_train(squares, tmp_path / "unbroken", **keys)
    assert_same_run(run, tmp_path / "unbroken")
    assert "Traceback" not in log.read_text()
    assert [path.name for path in sorted((run / "checkpoints").iterdir())] == ["step-00000045", "step-00000048"]


def test_two_ranks_survive_ctrl_c_a_kill_and_sigterm_under_both_launchers(squares, tmp_path):
    def keys(name):
        return key_values(QUICK | {"data": squares, "output": tmp_path / name, "steps": 80, "log_every": 1})

    command = deepspeed_command(2, ROOT / "mi_fast/train.py", "--ds_config", "zero2.json", *keys("run"))
    with started(command, tmp_path / "log") as process:
        wait_until(lambda: logged_steps(tmp_path / "run") >= 8, process)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        watcher = subprocess.Popen(["sleep", "120"])  # The launcher may leave before its ranks have saved.
        wait_until(lambda: "the same command resumes" in (tmp_path / "log").read_text(), watcher)
        watcher.kill()
    assert saved_steps(tmp_path / "run") == [logged_steps(tmp_path / "run")] != [80]
    with started([*command, "save_every=4"], tmp_path / "log") as process:
        wait_until(lambda: is_saving(tmp_path / "run", 20), process)
        os.killpg(process.pid, signal.SIGKILL)
    with started([*MI_FAST, "train", "--gpus", "2", *keys("run")], tmp_path / "log") as process:
        wait_until(lambda: logged_steps(tmp_path / "run") >= 28, process)
        process.terminate()
        assert process.wait(120) == 128 + signal.SIGTERM
    assert saved_steps(tmp_path / "run")[-1] == logged_steps(tmp_path / "run") < 80
    for name in ("run", "unbroken"):
        subprocess.run([*MI_FAST, "train", "--gpus", "2", *keys(name)], env=environment(), check=True, timeout=300)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_a_bad_row_is_one_line_on_two_ranks(squares, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", [{"instruction": "Hi", "target": "a"}, {"instruction": "Hi"}])
    command = [*MI_FAST, "train", "--gpus", "2", *key_values(QUICK | {"data": data, "output": tmp_path / "run"})]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        f"error: {data}:2: the row has no `target`; its keys are 'instruction'. If one of them is the answer, "
        "say so with --columns target=COLUMN (in training, columns=target=COLUMN)"
    ]
