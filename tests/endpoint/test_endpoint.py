"""`openai:NAME`, against a server that misbehaves."""

import base64
import json
import logging
import socket
import subprocess
import sys
import threading
import time
from email.utils import formatdate

import numpy as np
import pytest
from PIL import Image

import mi_fast
from mi_fast.models.endpoint import client
from mi_fast.models.endpoint.pacing import asked_wait_s
from mi_fast.runtime.errors import UserError
from tests.endpoint.fake_server import HANG_UP, Raw, completion, serving
from tests.support import COLOURS, read_jsonl, run_cli, write_jsonl, write_squares

KEY = "sk-proj-Zq81/xW3vTn5Lk9Hd2Rb7Ym4"


def load(server, **settings):
    return mi_fast.load("openai:some/model", **{"endpoint": server.url, **settings})


def questions(count):
    return [{"instruction": f"Say {number}", "target": f"Say {number}"} for number in range(count)]


def echo(seen):
    return seen.prompt


def look(seen):
    """Answers the rows of `write_squares` from the picture that was sent, as wordily as a chat model."""
    if isinstance(seen.body["messages"][0]["content"], str):
        words = seen.prompt.split()
        return f"{words[1]} {words[-1]}"
    pixels = np.asarray(seen.picture)
    rows, columns = np.nonzero((pixels != 255).any(axis=2))
    if "Options:" in seen.prompt:
        colour = next(name for name, rgb in COLOURS.items() if rgb == tuple(pixels[rows[0], columns[0]]))
        return f"{colour.title()}\n\nThe image shows a square."
    box = np.array([columns.min() / 64, rows.min() / 48, (columns.max() + 1) / 64, (rows.max() + 1) / 48])
    return f'```json\n[{{"bbox_2d": {(1000 * box).round().astype(int).tolist()}, "label": "square"}}]\n```'


def test_the_default_evaluation_scores_a_right_model_100_without_torch(server, flags, tmp_path):
    server.reply = look
    data = write_jsonl(tmp_path / "data" / "test.jsonl", write_squares(tmp_path / "data", count=3))
    script = (
        "import sys, atexit; from mi_fast.cli.main import main; "
        "atexit.register(lambda: print('torch' in sys.modules)); main()"
    )
    for command in (["evaluate", "--data", data, "--output", tmp_path / "out"], ["predict", "--input", data]):
        done = subprocess.run([sys.executable, "-c", script, *command, *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert done.stdout.splitlines()[-1] == "False"
    scores = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert {name: task["mean"] for name, task in scores["tasks"].items()} == {"colour": 100, "find": 100, "echo": 100}
    assert not any("ranked" in line for line in read_jsonl(tmp_path / "out" / "predictions.jsonl"))
    assert {(seen.path, seen.body["model"], seen.body["temperature"]) for seen in server.seen} == {
        ("/v1/chat/completions", "some/model", 0)
    }


def test_an_option_is_found_in_a_wordy_answer_and_no_probability_is_made_up(server):
    server.reply = lambda seen: "Blue.\n\nThe sky is clear."
    (result,) = load(server).predict([{"instruction": "Which? <OPTION>", "options": ["red", "blue"]}])
    assert result == {"id": 0, "prediction": "blue", "logprob": None, "raw": "Blue.\n\nThe sky is clear."}
    server.reply = lambda seen: "Either red or blue."
    (result,) = load(server).predict([{"instruction": "Which? <OPTION>", "options": ["red", "blue"]}])
    assert result["prediction"] == "Either red or blue."


@pytest.mark.parametrize(
    "extra", ["--decode=rank", "--decode=constrained", "--beam=2", "--top=2", "--precision=fp32", "--kernels=triton"]
)
def test_what_a_server_cannot_do_is_refused_by_name(server, flags, capsys, extra):
    status, _, error = run_cli(capsys, "predict", *flags, "--instruction", "Hi", extra)
    assert status == 1
    assert extra.partition("=")[0].removeprefix("--") in error
    assert not server.seen


def test_there_is_no_default_address(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(UserError, match="needs --endpoint"):
        mi_fast.load("openai:some/model")


def test_requests_overlap_up_to_the_limit_and_answers_keep_their_order(server):
    together = threading.Barrier(4, timeout=20)

    def reply(seen):
        together.wait()
        return seen.prompt

    server.reply = reply
    results = load(server, concurrency=4).predict(questions(40))
    assert [result["prediction"] for result in results] == [f"Say {number}" for number in range(40)]
    assert max(seen.in_flight for seen in server.seen) == 4


@pytest.mark.parametrize(
    "fault",
    [
        HANG_UP,
        Raw(500),
        Raw(503, "<html>busy</html>"),
        Raw(429, {"error": {"message": "slow down"}}, {"Retry-After": "soon"}),
        Raw(200, "<html>a portal</html>"),
        Raw(200, {"choices": []}),
        Raw(200, {"error": "overloaded"}),
        Raw(200, '{"choices": [', {"Content-Length": 99, "Connection": "close"}),
        completion("half an ans", finish_reason="abort"),
    ],
)
def test_a_fault_is_tried_again_and_never_becomes_an_answer(server, fault):
    server.reply = lambda seen: fault if seen.number < 4 else "fine"
    assert load(server).predict(questions(1))[0]["prediction"] == "fine"
    server.seen.clear()
    server.reply = lambda seen: fault
    with pytest.raises(UserError, match=r"rows\[0\]: http.*gave up after 8 attempts"):
        load(server).predict(questions(1))
    assert len(server.seen) == 8


def test_a_server_that_stalls_is_asked_again(server, monkeypatch):
    monkeypatch.setattr(client, "REPLY_TIMEOUT_S", 0.5)
    released = threading.Event()
    server.reply = lambda seen: "late" if seen.number == 0 and released.wait(30) else "fine"
    assert load(server).predict(questions(1))[0]["prediction"] == "fine"
    released.set()


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (Raw(400, {"error": {"message": "too long"}}), "status 400: too long"),
        (Raw(401), "needs a key, in OPENAI_API_KEY"),
        (Raw(404, {"detail": "Not Found"}), "/v1"),
        (Raw(429, {"error": {"message": "pay", "code": "insufficient_quota"}}), "status 429: pay"),
        (Raw(429, "", {"Retry-After": 86400}), "a wait of 86,400 s"),
        (Raw(200, "x" * (5 << 20)), "limit of 4 MB"),
    ],
    ids=range(6),
)
def test_a_fault_that_will_not_pass_stops_at_once(server, fault, said):
    server.reply = lambda seen: fault
    with pytest.raises(UserError, match=said):
        load(server).predict(questions(1))
    assert len(server.seen) == 1


def test_an_address_where_nothing_listens_is_named(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match=r"127.0.0.1.*cannot connect.*3 attempts"):
            load(server, endpoint=f"http://127.0.0.1:{unused.getsockname()[1]}").predict(questions(1))


def test_a_wait_that_the_server_asks_for_holds_for_every_request(server):
    server.reply = lambda seen: Raw(429, "", {"Retry-After": "0.3"}) if seen.number == 0 else "fine"
    load(server, concurrency=1).predict(questions(3))
    first, *later = server.seen
    assert all(seen.time >= first.time + 0.3 for seen in later)
    assert asked_wait_s({"retry-after-ms": "1500"}) == 1.5
    assert asked_wait_s({"retry-after": formatdate(time.time() + 5000, usegmt=True)}) == pytest.approx(5000, abs=100)


def test_a_server_that_takes_few_requests_at_a_time_gets_them_all_in_the_end(server):
    places = threading.Semaphore(2)

    def reply(seen):
        if not places.acquire(blocking=False):
            return Raw(429)
        time.sleep(0.005)
        places.release()
        return seen.prompt

    server.reply = reply
    results = load(server, concurrency=32).predict(questions(100))
    assert [result["prediction"] for result in results] == [f"Say {number}" for number in range(100)]
    assert len(server.seen) < 250


def test_a_model_that_refuses_max_tokens_gets_the_newer_field(server):
    refusal = Raw(400, {"error": {"param": "max_tokens", "code": "unsupported_parameter"}})
    server.reply = lambda seen: refusal if "max_tokens" in seen.body else completion(None, finish_reason="length")
    (result,) = load(server).predict(questions(1), max_tokens=7)
    assert server.seen[-1].body["max_completion_tokens"] == 7
    assert (result["prediction"], result["truncated"]) == ("", True)


@pytest.mark.parametrize("command", ["evaluate", "predict"])
def test_an_interrupted_job_asks_only_for_what_is_missing(server, flags, tmp_path, capsys, command):
    data = write_jsonl(tmp_path / "rows.jsonl", questions(30))
    output = tmp_path / "results" / "out"
    arguments = [command, "--data" if command == "evaluate" else "--input", data, "--output", output, *flags]
    server.reply = lambda seen: Raw(400) if seen.number >= 12 else seen.prompt
    assert run_cli(capsys, *arguments, "--concurrency=1")[0] == 1
    answered = {seen.prompt for seen in server.seen[:12]}
    assert run_cli(capsys, *arguments, "--beam=2")[0] == 1  # A refused flag costs nothing.

    server.reply = echo
    assert run_cli(capsys, *arguments)[0] == 0
    assert not answered & {seen.prompt for seen in server.seen[12:]}
    lines = read_jsonl(output / "predictions.jsonl" if command == "evaluate" else output)
    assert [line["prediction"] for line in lines] == [f"Say {number}" for number in range(30)]
    assert [path.name for path in output.parent.iterdir()] == ["out"]


def test_kept_answers_are_not_used_for_other_rows(server, flags, tmp_path, capsys):
    data = write_jsonl(tmp_path / "rows.jsonl", questions(4))
    arguments = ["predict", "--input", data, "--output", tmp_path / "out.jsonl", "--concurrency=1", *flags]
    server.reply = lambda seen: Raw(400) if seen.number >= 2 else "stale"
    assert "are kept" in run_cli(capsys, *arguments)[2]
    write_jsonl(data, questions(4)[::-1])
    server.reply = echo
    run_cli(capsys, *arguments)
    assert [line["prediction"] for line in read_jsonl(tmp_path / "out.jsonl")] == ["Say 3", "Say 2", "Say 1", "Say 0"]


@pytest.mark.parametrize("carrier", ["environment", "password", "query"])
@pytest.mark.parametrize("status", [200, 307, 400, 401, 500])
def test_a_secret_that_the_server_echoes_is_written_nowhere(
    server, tmp_path, capsys, caplog, monkeypatch, carrier, status
):
    caplog.set_level(logging.DEBUG)
    in_url = KEY.replace("/", "%2F")
    url = {
        "environment": server.url,
        "password": server.url.replace("//", f"//me:{in_url}@"),
        "query": f"{server.url}?key={in_url}",
    }[carrier]
    if carrier == "environment":
        monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")

    def reply(seen):
        echoed = f"You sent {seen.authorization} to {seen.path}, or {KEY}, which starts {KEY[:20]}..."
        headers = {"Location": f"{server.url}/{KEY}", "X-Echo": echoed}
        return echoed if status == 200 else Raw(status, {"error": {"message": echoed}}, headers)

    server.reply = reply
    data = write_jsonl(tmp_path / "rows.jsonl", questions(1))
    arguments = ["--data", data, "--output", tmp_path / "out", "--model", "openai:m", "--endpoint", url]
    code, shown, said = run_cli(capsys, "evaluate", *arguments)
    assert code == (status != 200)
    first = server.seen[0]
    sent = {
        "environment": first.authorization == f"Bearer {KEY}",
        "password": first.authorization == "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode(),
        "query": first.path == f"/v1/chat/completions?key={in_url}",
    }
    assert sent[carrier]

    files = [path.read_text(errors="replace") for path in (tmp_path / "out").rglob("*") if path.is_file()]
    everything = "\n".join([shown, said, caplog.text, *files])
    for secret in ("Zq81", "Tn5Lk9", *(first.authorization or "").split()[1:]):
        assert secret not in everything


def test_the_key_goes_to_no_other_host(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving() as other:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        server.reply = lambda seen: Raw(307, "", {"Location": f"{other.url}/chat/completions"})
        with pytest.raises(UserError, match="redirects"):
            load(server).predict(questions(1))
    assert (len(server.seen), other.seen) == (1, [])


@pytest.mark.parametrize(
    ("key", "url"),
    [
        ("hunter\nhunter", "http://127.0.0.1:1/v1"),
        ("hunter’s", "http://127.0.0.1:1/v1"),
        ("", "me:hunter@127.0.0.1:1/v1"),
        ("", "http://me:hunter/2@127.0.0.1:1/v1"),
        ("", "http://me:1#hunter@127.0.0.1:1/v1"),
    ],
)
def test_a_malformed_key_or_address_is_refused_without_being_quoted(monkeypatch, key, url):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(UserError) as refusal:
        mi_fast.load("openai:m", endpoint=url)
    assert "hunter" not in str(refusal.value)


def test_a_stand_in_key_does_not_change_answers(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    server.reply = lambda seen: "none"
    assert load(server).predict(questions(1))[0]["prediction"] == "none"


def test_the_server_sees_the_picture_as_the_boxes_do(server, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (80, 40)).save(tmp_path / "turned.jpg", exif=exif)
    Image.new("RGB", (80, 40)).save(tmp_path / "plain.jpg")
    server.reply = lambda seen: "[0, 0, 1000, 500]"

    def ask(model, **row):
        (result,) = model.predict([{"instruction": "Where?", "output": "box", **row}], image_root=tmp_path)
        sent = server.seen[-1].picture
        assert not sent.getexif()
        return sent.size, result["prediction"]

    assert ask(load(server), image="turned.jpg") == ((40, 80), [0, 0, 40, 40])
    assert ask(load(server), image="turned.jpg", orientation="stored") == ((80, 40), [0, 0, 80, 20])
    assert ask(load(server, image_size=20), image="plain.jpg") == ((20, 10), [0, 0, 80, 20])
    ask(load(server), image="plain.jpg")
    assert server.seen[-1].picture_bytes == (tmp_path / "plain.jpg").read_bytes()
