"""`predict`, from Python and from the command line."""

import json
import math

import pytest
import torch
from PIL import Image

import mi_fast
from mi_fast.models.ofa.batches.packing import Example
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.schema.templates import Template
from mi_fast.schema.values import parse_value
from tests.support import make_batch, read_jsonl, run_cli, write_jsonl


@pytest.fixture(scope="module")
def model(tuned):
    return mi_fast.load(tuned)


@pytest.fixture(scope="module")
def rows(squares):
    return read_jsonl(squares / "test.jsonl")


def assert_same(first, second):
    assert [(row["id"], row["prediction"]) for row in first] == [(row["id"], row["prediction"]) for row in second]
    assert [row["logprob"] for row in first] == pytest.approx([row["logprob"] for row in second], abs=1e-4)


def test_each_kind_of_answer(model, rows, squares):
    results = model.predict(rows, image_root=squares)
    assert [result["id"] for result in results] == [row["id"] for row in rows]
    ranked, box, text = results[:3]
    assert [option["option"] for option in ranked["options"]] == rows[0]["options"]
    best = max(ranked["options"], key=lambda option: option["logprob"])
    assert (ranked["prediction"], ranked["logprob"]) == (best["option"], best["logprob"])
    total = sum(math.exp(option["logprob"]) for option in ranked["options"])
    assert best["probability"] == pytest.approx(math.exp(best["logprob"]) / total)
    x0, y0, x1, y1 = box["prediction"]
    assert 0 <= x0 < x1 <= 64
    assert 0 <= y0 < y1 <= 48
    assert text["prediction"].split()[0] in rows[0]["options"]


def test_a_tuned_model_gives_boxes_without_being_told_to(model, rows, squares):
    (result,) = model.predict([rows[1] | {"target": None}], image_root=squares)
    assert len(result["prediction"]) == 4


@pytest.mark.parametrize(
    "decoding", [{}, {"beam": 3, "decode": "constrained"}, {"sample": True, "decode": "free", "max_tokens": 8}]
)
def test_answers_depend_on_neither_batch_size_nor_order(decoding, model, tuned, rows, squares):
    together = model.predict(rows, image_root=squares, **decoding)
    assert_same(mi_fast.load(tuned, batch_size=1).predict(rows[::-1], image_root=squares, **decoding)[::-1], together)


def test_thousands_of_options_score_as_teacher_forcing_does(model, tuned):
    options = [f"red {number}" for number in range(4998)] + ["red", "a||||b"]
    rows = [{"instruction": "Say red", "options": options}, {"instruction": "Say red", "options": options[-2:]}]
    many, few = ([option["logprob"] for option in result["options"]] for result in model.predict(rows))
    assert many[-2:] == pytest.approx(few, abs=1e-4)
    codec, plain = model.answerer.codec, read_model(str(tuned)).build().eval()
    prompt = codec.prompt(Template.parse("Say red"), {}, [], (1, 1))
    for index in (0, 1, 10, 100, 4997, 4998, 4999):
        example = Example(prompt, 0, codec.answer(parse_value(options[index]), (1, 1)))
        loss = plain(make_batch([example], torch.zeros(1, 32, 32, 3, dtype=torch.uint8), 2), 0.0)
        assert many[index] == pytest.approx(-loss.item(), abs=1e-4)


def test_a_row_without_an_image_sees_a_black_one(model, tmp_path):
    Image.new("RGB", (9, 7)).save(tmp_path / "black.png")
    row = {"id": 1, "instruction": "Say red 1"}
    assert_same(model.predict([row]), model.predict([row | {"image": tmp_path / "black.png"}]))


def test_box_options_and_xywh_rows(model, squares):
    row = {"id": 0, "instruction": "Which? <OPTION>", "image": str(squares / "img/0-0.png")}
    (corners,) = model.predict([row | {"options": [[2, 4, 30, 20], [30, 20, 60, 44]]}])
    (sizes,) = model.predict([row | {"options": [[2, 4, 28, 16], [30, 20, 30, 24]], "box_format": "xywh"}])
    assert_same([sizes], [corners])


def test_an_answer_that_hits_the_limit_says_so(model):
    (result,) = model.predict([{"instruction": "Say red 1"}], max_tokens=2, min_tokens=2)
    assert result["truncated"]


def test_each_image_passes_the_resnet_once(tuned, rows, squares):
    model, counts = mi_fast.load(tuned, batch_size=3), []
    model.answerer.model.resnet.register_forward_hook(lambda _, inputs, __: counts.append(len(inputs[0])))
    model.predict(rows * 2, image_root=squares)
    assert sum(counts) == 4 + 1


def test_the_command_gives_what_python_does(model, tuned, rows, squares, tmp_path, capsys):
    status, _, _ = run_cli(
        capsys, "predict", "--model", tuned.parent, "--input", squares / "test.jsonl", "--output", tmp_path / "o.jsonl"
    )
    assert status == 0
    assert_same(read_jsonl(tmp_path / "o.jsonl"), model.predict(rows, image_root=squares))
    image = squares / "img/0-0.png"
    _, out, _ = run_cli(
        capsys,
        "predict",
        "--model",
        tuned,
        "--instruction",
        "Colour? <OPTION>",
        "--image",
        image,
        "--option",
        "red",
        "--option",
        "blue",
    )
    assert_same(
        [json.loads(out)],
        model.predict([{"instruction": "Colour? <OPTION>", "image": image, "options": ["red", "blue"]}]),
    )


def test_a_fault_is_one_line_and_leaves_the_old_output(tuned, rows, squares, tmp_path, capsys):
    data, output = (
        write_jsonl(tmp_path / "in.jsonl", [rows[2], rows[0] | {"image": "gone.png"}]),
        tmp_path / "out.jsonl",
    )
    old = write_jsonl(output, [{"id": 0, "prediction": "old", "logprob": -1}]).read_text()
    status, _, error = run_cli(capsys, "predict", "--model", tuned, "--input", data, "--output", output, "--overwrite")
    assert (status, error.count("\n"), output.read_text()) == (1, 1, old)
    assert error.startswith(f"error: {data}:2: image {tmp_path}/gone.png: no such file")
    assert "is an input" in run_cli(capsys, "predict", "--model", tuned, "--input", data, "--output", data)[2]
