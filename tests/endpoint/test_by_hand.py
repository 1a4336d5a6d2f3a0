"""Trying a model by hand: lines as they arrive, a question for a box, drawings, and the prompt."""

import io
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image, ImageColor

from mi_fast.data.formats import MAX_LINE_BYTES
from mi_fast.evaluation import predict_stream
from mi_fast.evaluation.box_drawing import BOX_COLOURS
from tests.support import read_jsonl, run_cli


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (200, 100), "white").save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def typed(monkeypatch, *lines):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\n".join(lines))))


def test_each_line_is_answered_before_the_next_is_sent(server, flags):
    server.reply = lambda seen: seen.prompt.upper()
    command = [sys.executable, "-m", "mi_fast", "predict", "--input", "-", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for index, word in enumerate(["one", "two"]):
            print(json.dumps({"instruction": word}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline()) == {"id": index, "prediction": word.upper(), "logprob": None}
        process.stdin.close()
    assert process.returncode == 0


def test_a_bad_line_gets_an_error_and_the_sitting_goes_on(flags, capsys, monkeypatch):
    bad_lines = [
        b"{broken",
        b"\xff\xfe",
        b"[1]",
        b'{"id": "mine", "instruction": "Hi", "image": "absent.png"}',
        b"x" * (2 * MAX_LINE_BYTES + 5),
    ]
    typed(monkeypatch, *bad_lines, b"", b'{"instruction": "Hi"}')
    status, shown, said = run_cli(capsys, "predict", "--input", "-", *flags)
    *bad, good = map(json.loads, shown.splitlines())
    assert status == 1
    assert [line["id"] for line in bad] == [0, 1, 2, "mine", 4]
    for number, line in enumerate(bad, start=1):
        assert line["error"].startswith(f"standard input:{number}: ")
        assert line["error"] in said
    assert good == {"id": 5, "prediction": "yes", "logprob": None}


def test_lines_that_arrive_together_are_asked_together(server, flags, capsys, monkeypatch):
    all_asked = threading.Barrier(3, timeout=30)

    def reply(seen):
        all_asked.wait()
        return seen.prompt.upper()

    server.reply = reply
    typed(monkeypatch, *(json.dumps({"instruction": word}).encode() for word in "abc"), b"")
    _, shown, _ = run_cli(capsys, "predict", "--input", "-", *flags)
    assert [json.loads(line)["prediction"] for line in shown.splitlines()] == ["A", "B", "C"]


@pytest.mark.parametrize("bytes_at_once", [7, 1 << 16])
def test_a_fault_that_shows_late_costs_only_its_line(bytes_at_once, server, flags, photo, capsys, monkeypatch):
    monkeypatch.setattr(predict_stream, "_MOST_BYTES_AT_ONCE", bytes_at_once)
    server.reply = lambda seen: seen.prompt.upper()
    broken = photo.with_name("broken.png")
    broken.write_text("no picture")
    rows = [{"instruction": word, "image": str(broken if word == "c" else photo)} for word in "abcde"]
    typed(monkeypatch, b"", *(json.dumps(row).encode() for row in rows))
    status, shown, _ = run_cli(capsys, "predict", "--input", "-", *flags)
    results = list(map(json.loads, shown.splitlines()))
    assert status == 1
    assert [(result["id"], result["prediction"]) for result in results] == list(enumerate(["A", "B", None, "D", "E"]))
    assert results[2]["error"].startswith("standard input:4: ")


def test_plain_lines_are_questions_about_the_picture(server, flags, photo, tmp_path, capsys, monkeypatch):
    arguments = ["predict", "--input", "-", "--image", photo, "--output", tmp_path / "out.jsonl", *flags]
    typed(monkeypatch, b"What is it?\r", "Café?".encode())
    assert run_cli(capsys, *arguments)[0] == 0
    assert sorted((seen.prompt, seen.picture.size) for seen in server.seen) == [
        ("Café?", (200, 100)),
        ("What is it?", (200, 100)),
    ]
    typed(monkeypatch, b"Another?")
    assert "--overwrite" in run_cli(capsys, *arguments)[2]
    assert len(read_jsonl(tmp_path / "out.jsonl")) == 2


def test_a_question_for_a_box_is_drawn_and_shows_its_prompt(server, flags, photo, tmp_path, capsys):
    server.reply = lambda seen: "It is at [500, 200, 900, 800]."
    question = ["--instruction", "What does <REGION> hold?", "--region", "10,10,50,50", "--image", photo]
    extras = ["--answer", "box", "--draw", tmp_path / "boxes.png", "--show-prompt"]
    _, shown, _ = run_cli(capsys, "predict", *flags, *question, *extras)
    assert json.loads(shown) == {
        "id": 0,
        "prediction": [100, 20, 180, 80],
        "logprob": None,
        "raw": "It is at [500, 200, 900, 800].",
        "drawing": str(tmp_path / "boxes.png"),
        "prompt": server.seen[0].prompt,
    }
    drawing = Image.open(tmp_path / "boxes.png")
    assert drawing.getpixel((100, 50)) == ImageColor.getrgb(BOX_COLOURS["answer"])
    assert drawing.getpixel((10, 30)) == ImageColor.getrgb(BOX_COLOURS["prompt"])
    assert drawing.getpixel((140, 50)) == (255, 255, 255)


def test_a_drawing_never_replaces_a_photo(server, flags, photo, tmp_path, capsys):
    server.reply = lambda seen: "[500, 200, 900, 800]"
    other = tmp_path / "other.png"
    other.write_bytes(photo.read_bytes())
    for target in (photo, other):
        question = ["--instruction", "Where?", "--answer", "box", "--image", photo]
        assert run_cli(capsys, "predict", *flags, *question, "--draw", target, "--overwrite")[0] == 1
        assert Image.open(target).getcolors() == [(200 * 100, (255, 255, 255))]


def test_ofa_takes_the_same_flags(photo, tmp_path, capsys, monkeypatch):
    model = Path(__file__).parents[1] / "stored" / "v1" / "run" / "checkpoints" / "step-00000002"
    typed(monkeypatch, b"{", b"What is beside <REGION>?")
    question = ["--input", "-", "--image", photo, "--region", "10,10,50,50", "--answer", "box"]
    _, shown, said = run_cli(capsys, "predict", "--model", model, *question, "--draw", tmp_path, "--show-prompt")
    bad, good = map(json.loads, shown.splitlines())
    assert bad["error"] in said
    assert len(good["prediction"]) == 4
    assert good["prompt"].count("<bin_") == 4
    assert Image.open(good["drawing"]).size == (200, 100)
