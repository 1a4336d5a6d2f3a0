"""`render`: prompts and conversations for other programs."""

import base64
import json
import subprocess

import pytest
from PIL import Image

from tests.endpoint.fake_server import serving
from tests.processes import MI_FAST_WITHOUT_TORCH
from tests.support import read_jsonl, run_cli, write_jsonl, write_squares


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    write_jsonl(folder / "train.jsonl", write_squares(folder, count=4, seed=1))
    write_jsonl(folder / "test.jsonl", write_squares(folder, count=2))
    return folder


def rendered(capsys, data, *flags):
    output = data.parent / "out" / "lines.jsonl"
    status, _, said = run_cli(capsys, "render", "--data", data, "--output", output, *flags)
    assert status == 0, said
    return read_jsonl(output)


def test_prompts_are_those_of_an_evaluation(data, tmp_path, capsys):
    with serving() as server:
        model = ["--model", "openai:m", "--endpoint", server.url]
        run_cli(capsys, "evaluate", "--data", data, "--output", tmp_path / "scores", *model)
    keys = ("task", "id", "instruction", "prompt", "image")
    evaluated = [{key: line.get(key) for key in keys} for line in read_jsonl(tmp_path / "scores" / "predictions.jsonl")]
    assert len(evaluated) == 12
    assert rendered(capsys, data) == evaluated


def test_answered_prompts_are_scored_against_the_data(data, tmp_path, capsys):
    targets = {row["id"]: str(row["target"]) for row in read_jsonl(data / "test.jsonl")}
    lines = [line | {"prediction": targets[line["id"]]} for line in rendered(capsys, data, "--box-convention=pixels")]
    answered = write_jsonl(tmp_path / "answered.jsonl", lines)
    _, shown, said = run_cli(capsys, "score", answered, "--data", data, "--box-convention=pixels", "--json")
    assert [task["mean"] for task in json.loads(shown)["tasks"].values()] == [100, 100, 100], said


def test_it_needs_no_torch(data):
    done = subprocess.run(
        [*MI_FAST_WITHOUT_TORCH, "render", "--data", data], capture_output=True, text=True, check=True
    )
    assert len(done.stdout.splitlines()) == 12, done.stderr


def test_messages_hold_the_training_rows_with_their_answers(data, capsys):
    rows = read_jsonl(data / "train.jsonl")
    lines = rendered(capsys, data, "--format", "messages", "--box-convention", "pixels")
    assert len(lines) == len(rows)
    for row, line in zip(rows, lines):
        user, assistant = line["messages"]
        has_picture = "image" in row
        assert [part["type"] for part in user["content"]] == (["image", "text"] if has_picture else ["text"])
        assert line["images"] == ([str(data / row["image"])] if has_picture else [])
        assert assistant == {"role": "assistant", "content": [{"type": "text", "text": str(row["target"])}]}
    assert len(rendered(capsys, data, "--format", "messages", "--every-instruction", "--overwrite")) == 2 * len(rows)


def test_no_prompt_gives_away_the_number_of_boxes(data, capsys):
    row = {"task": "spot", "id": 7, "instruction": "Where?", "image": "img/0-0.png"}
    box = [1, 2, 30, 40]
    write_jsonl(data / "test.jsonl", [row | {"target": target} for target in (box, [box, box], [])])
    lines = rendered(capsys, data)
    assert len({line["prompt"] for line in lines}) == 1
    assert [line["row"] for line in lines] == [0, 1, 2]  # Their ids do not tell them apart.


def test_embedded_and_rotated_pictures_become_upright_files(data, capsys):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (80, 40)).save(data / "turned.jpg", exif=exif)
    uri = "data:image/png;base64," + base64.b64encode((data / "img" / "0-0.png").read_bytes()).decode()
    write_jsonl(data / "test.jsonl", [{"instruction": "What?", "image": image} for image in ("turned.jpg", uri, uri)])
    lines = rendered(capsys, data)
    assert [Image.open(line["image"]).size for line in lines] == [(40, 80), (64, 48), (64, 48)]
    assert len(list((data.parent / "out" / "lines_images").iterdir())) == 2
    _, shown, _ = run_cli(capsys, "render", "--data", data)
    assert json.loads(shown.splitlines()[1])["image"] == uri


def test_it_replaces_neither_its_input_nor_a_result_that_differs(data, capsys):
    first = rendered(capsys, data)
    assert rendered(capsys, data) == first
    output = data.parent / "out" / "lines.jsonl"
    assert "--overwrite" in run_cli(capsys, "render", "--data", data, "--output", output, "--box-convention=pixels")[2]
    assert read_jsonl(output) == first
    assert "is an input" in run_cli(capsys, "render", "--data", data, "--output", data / "test.jsonl", "--overwrite")[2]
