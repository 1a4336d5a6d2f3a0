"""`check`, and the messages that all commands share."""

import threading

import pytest
from PIL import Image

from mi_fast.data import picture_survey
from mi_fast.data.image_sources.file import ImageFile
from mi_fast.runtime.errors import UserError
from tests.support import run_cli, write_jsonl

GOOD = {"task": "t", "instruction": "Hi <R>", "r": [1, 2, 30, 40], "image": "img/0-0.png", "target": "yes"}


def faults_in(out, path):
    return [line.removeprefix(f"{path}:") for line in out.splitlines() if line.startswith(f"{path}:")]


def test_check_lists_every_fault_and_describes_the_rest(squares, tmp_path, capsys):
    faulty = [GOOD | {"image": "gone.png"}, GOOD | {"r": [1, 2, 300, 40]}, GOOD | {"target": None}]
    path = write_jsonl(tmp_path / "rows.jsonl", [GOOD, *faulty, GOOD, GOOD | {"target": "no", "note": "x"}])
    path.write_text(path.read_text() + "{oops\n")
    status, out, error = run_cli(capsys, "check", path, "--image-root", squares)
    assert (status, error) == (1, f"error: {path}: 4 faults, listed above\n")
    assert sorted(fault.split(":")[0] for fault in faults_in(out, path)) == ["2", "3", "4", "7"]
    assert "t: 3 good rows, 3 with an image, 1 repeated" in out
    assert "commonest targets: 'yes' 67%, 'no' 33%" in out
    assert "fields that the model does not see: 'note'" in out
    assert run_cli(capsys, "check", squares)[0] == 0


def test_a_repeated_fault_is_said_once_with_its_count(tmp_path, capsys):
    missing = [GOOD | {"image": f"gone {index}.png"} for index in range(300)]
    path = write_jsonl(tmp_path / "rows.jsonl", [*missing, GOOD | {"image": "https://example.invalid/a.png"}])
    _, out, error = run_cli(capsys, "check", path)
    first, second = faults_in(out, path)
    assert "no such file" in first
    assert "(and 299 more like it, at 2, 3, " in first
    assert second.startswith("301: image https://example.invalid/a.png: URLs are not fetched")
    assert "301 faults" in error
    assert len(faults_in(run_cli(capsys, "check", path, "--all")[1], path)) == 301


def test_the_description_fits_80_columns_and_holds_no_escape_code(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    row = {"task": "\x1b[31m_" + "long_name_" * 4, "instruction": "a"} | {f"some_field_{n}": 1 for n in range(20)}
    write_jsonl(tmp_path / "rows.jsonl", [row | {"target": letter * 99} for letter in "abc"])
    status, out, _ = run_cli(capsys, "check", "rows.jsonl")
    assert (status, "\x1b" in out, "\\x1b[31m_" + "long_name_" * 4 in out) == (0, False, True)
    assert max(map(len, out.splitlines())) <= 80


def test_no_error_echoes_a_long_value_or_an_escape_code():
    message = str(UserError(f"rows.jsonl:1: \x1b[2J{'x' * 200_000} {'y ' * 100_000}is the cause"))
    assert (len(message) <= 2000, "\x1b" in message) == (True, False)
    assert message.startswith("rows.jsonl:1: ")
    assert message.endswith("is the cause")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"target": "0", "options": ["0", " ".join(map(str, range(3000)))]}, "an option is longer than the limit"),
        ({"target": {"image": "img/0-0.png"}}, "there is no metric for an image"),
        ({"target": "a", "instruction": ["a"] * 1001}, "at most 1,000 can be scored"),
    ],
)
def test_check_finds_what_only_evaluation_refuses(row, cause, squares, tmp_path, capsys):
    for split in ("train", "test"):
        write_jsonl(tmp_path / f"{split}.jsonl", [{"instruction": "a"} | row])
    status, out, _ = run_cli(capsys, "check", tmp_path, "--image-root", squares)
    assert (status, faults_in(out, tmp_path / "train.jsonl")) == (1, [])
    assert cause in faults_in(out, tmp_path / "test.jsonl")[0]


def test_damaged_pictures_are_good_rows_and_are_counted(tmp_path, capsys):
    Image.new("RGB", (64, 48), "red").save(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-2])
    path = write_jsonl(tmp_path / "rows.jsonl", [GOOD | {"image": name} for name in ("a.jpg", "b.jpg", "b.jpg")])
    status, out, _ = run_cli(capsys, "check", path)
    assert (status, "1 damaged picture," in out, "b.jpg" in out) == (0, True, True)


def test_few_threads_ever_hold_a_large_picture(tmp_path, monkeypatch):
    threads = set()
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr(picture_survey, "verify_picture", lambda picture: threads.add(threading.get_ident()))
    keys = [ImageFile(str(tmp_path / f"{index}.png")) for index in range(24)]
    Image.new("1", (8000, 6000)).save(keys[0].path)
    for key in keys[1:]:
        (tmp_path / key.path).hardlink_to(keys[0].path)
    with picture_survey.PictureSurvey() as survey:
        survey.add(keys)
        assert {survey.size(key) for key in keys} == {(8000, 6000)}
    assert 1 <= len(threads) <= 2


def test_check_says_what_blind_guessing_scores(tmp_path, capsys):
    rows = [
        {"instruction": "<OPTION>", "options": ["no", "maybe"], "target": target} for target in ["no"] * 3 + ["maybe"]
    ]
    status, out, _ = run_cli(capsys, "check", write_jsonl(tmp_path / "rows.jsonl", rows))
    assert status == 0
    assert (
        "blind accuracy: chance 50.0, commonest answer 75.0, commonest position 75.0, last option 25.0, "
        "longest option 25.0, shortest option 75.0"
    ) in " ".join(out.split())


def test_check_holds_rows_against_their_models_own_limits(squares, tmp_path, capsys):
    long = GOOD | {"instruction": " ".join(f"word{index}" for index in range(2000))}
    path = write_jsonl(tmp_path / "rows.jsonl", [long, GOOD | {"r": [1, 2, 300, 40]}])
    for flags, lines in (((), ["1", "2"]), (("--model", "openai:any"), ["2"])):
        _, out, _ = run_cli(capsys, "check", path, "--image-root", squares, *flags)
        assert [fault.split(":")[0] for fault in faults_in(out, path)] == lines
