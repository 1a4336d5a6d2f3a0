"""Logs that fail end no work, and faults are told in one line that names their place."""

import errno
import io
import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mi_fast
from mi_fast.runtime.console import print_table, say
from mi_fast.runtime.files import atomic
from mi_fast.training.log_sinks import MetricsLog
from tests.processes import MI_FAST, environment, key_values, wait_until
from tests.safety.helpers import succeeds
from tests.support import QUICK, quick_train, read_jsonl, run_cli, write_jsonl

needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110


@contextmanager
def files_of_at_most(size):
    """Writes fail as on a full disk, inside every library."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@needs_dev_full
def test_training_outlasts_a_closed_pipe_and_a_full_log_and_saves_when_the_terminal_closes(squares, tmp_path):
    keys = QUICK | {"data": squares, "output": tmp_path, "steps": 10**5, "log_every": 1}
    metrics = tmp_path / "metrics.jsonl"
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full:  # noqa: PTH123
        process = subprocess.Popen(
            [*MI_FAST, "train", *key_values(keys)],
            env=environment(),
            stdout=writer,
            stderr=full,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        )
    os.close(writer)
    try:
        wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") >= 3, process)
        process.send_signal(signal.SIGHUP)
        assert process.wait(120) == 128 + signal.SIGHUP
    finally:
        process.kill()
    assert (tmp_path / f"checkpoints/step-{len(read_jsonl(metrics)):08d}").is_dir()


def test_a_log_that_fails_in_the_middle_of_a_run_ends_nothing(squares, tmp_path, monkeypatch):
    class FailsLater(io.StringIO):
        def write(self, text):
            if "Training:" in text:
                failures.append(text)
            if failures:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(text)

    failures = []
    monkeypatch.setattr("mi_fast.runtime.console.SECONDS_BETWEEN_LOG_LINES", 0)
    monkeypatch.setattr(sys, "stderr", FailsLater())
    assert (quick_train(squares, tmp_path, steps=3) / "model.safetensors").exists()
    assert len(failures) == 3


@needs_dev_full
@pytest.mark.parametrize(
    ("redirection", "status", "error"),
    [(">&-", 0, ""), (">/dev/full", 1, "error: standard output: No space left on device\n")],
)
def test_a_result_that_cannot_be_shown_gives_no_traceback(redirection, status, error):
    command = ["bash", "-c", f'"$@" {redirection}', "bash", *MI_FAST, "tasks"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, error)


@pytest.mark.parametrize(
    ("limit", "arguments"),
    [
        (200, ["evaluate", "--data", "{data}"]),
        (1000, ["export", "--layout", "mi_fast"]),
        (50_000, ["export", "--layout", "mi_fast"]),
    ],
)
def test_a_full_disk_names_the_path(limit, arguments, tuned, squares, tmp_path, capsys):
    arguments = [argument.format(data=squares) for argument in arguments]
    with files_of_at_most(limit):
        status, _, error = run_cli(capsys, *arguments, "--model", tuned, "--output", tmp_path / "out")
    assert (status, error.count("\n")) == (1, 1)
    assert error.startswith(f"error: {tmp_path / 'out'}")
    assert not list(tmp_path.rglob("*.partial"))


def test_a_full_disk_under_torchs_own_writer_names_the_path(tmp_path):
    with pytest.raises(OSError) as caught, files_of_at_most(1000), atomic(tmp_path / "weights") as partial:
        torch.save(torch.zeros(10**5), partial)
    assert caught.value.filename == str(tmp_path / "weights")


def test_metrics_catch_up_once_the_disk_has_room_again(tmp_path, capsys):
    log = MetricsLog(tmp_path, step=0)
    with files_of_at_most(150):
        for step in range(1, 10):
            log.add(step, {"loss": step, "grad_norm": None})
    log.add(10, {"loss": 10})
    assert [line["loss"] for line in read_jsonl(tmp_path / "metrics.jsonl")] == list(range(1, 11))
    MetricsLog(tmp_path, step=8).add(9, {"loss": 0})  # As a resumed run does.
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == [*range(1, 9), 0]
    notices = capsys.readouterr().err.splitlines()
    assert sorted(line.split()[0] for line in notices) == [f"{tmp_path}/metrics.jsonl", f"{tmp_path}/tensorboard"]


def test_escape_codes_are_spelt_out(capsys):
    say("task \x1b[31mred")
    print_table(["a\x1b]0;title\x07"], [["\x9b2J"]], "\x1b[2J")
    out, error = capsys.readouterr()
    assert error == "task \\x1b[31mred\n"
    assert out.split()[0] == "\\x1b[2J"
    assert out.replace("\n", "").isprintable()


def test_an_unexpected_fault_is_one_line(monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("MI_FAST_TRACEBACK", raising=False)
    monkeypatch.setattr("mi_fast.evaluation.outside.score_lines", lambda *_, **__: {}["x" * 10**5])
    status, _, error = run_cli(capsys, "score", tmp_path / "p.jsonl")
    assert (status, error.count("\n")) == (1, 1)
    assert error.startswith("error: unexpected KeyError at test_messages.py:")
    assert len(error) < 1000


def test_unused_fields_are_mentioned_once(tuned, tmp_path, capsys):
    row = {"instruction": "Say red", "context": "it is red", "target": "red"}
    rows = write_jsonl(tmp_path / "rows.jsonl", [row, row])
    notices = [
        succeeds(capsys, "predict", "--model", tuned, "--input", rows, "--max-tokens", 2),
        succeeds(capsys, "evaluate", "--model", tuned, "--data", rows, "--output", tmp_path / "e"),
    ]
    model = mi_fast.load(tuned)
    for _ in range(2):
        model.predict([row], max_tokens=2)
    for notice in (*notices, capsys.readouterr().err):
        (line,) = [line for line in notice.splitlines() if "does not see them" in line]
        assert "context" in line


def test_answers_cut_at_the_length_limit_are_counted(tuned, squares, tmp_path, capsys):
    limits = "--max-tokens", 1
    notices = succeeds(capsys, "predict", "--model", tuned, "--input", squares, *limits, "--output", tmp_path / "p")
    assert "4 of the answers reached the length limit" in notices
    succeeds(capsys, "evaluate", "--model", tuned, "--data", squares, *limits, "--output", tmp_path)
    tasks = json.loads((tmp_path / "scores.json").read_text())["tasks"]
    assert {name: task["truncated"] for name, task in tasks.items()} == {"colour": 0, "echo": 8, "find": 0}


def test_an_empty_list_among_lists_of_texts_stays_in_its_task(tuned, squares, tmp_path, capsys):
    row = {"task": "tags", "instruction": "Say red", "image": str(squares / "img/0-0.png")}
    rows = write_jsonl(tmp_path / "rows.jsonl", [row | {"target": tags} for tags in ([], ["red"], ["red", "0"])])
    succeeds(capsys, "evaluate", "--model", tuned, "--data", rows, "--output", tmp_path / "e")
    tasks = json.loads((tmp_path / "e/scores.json").read_text())["tasks"]
    assert {name: (task["metric"], task["rows"]) for name, task in tasks.items()} == {"tags": ("rouge_l", 3)}
    assert len({repr(line["prediction"]) for line in read_jsonl(tmp_path / "e/predictions.jsonl")}) == 1
