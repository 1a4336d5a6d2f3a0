"""Rows with long lists of options, through `predict`."""

import pytest
from PIL import Image

import mi_fast


@pytest.fixture(scope="module")
def model(tuned):
    return mi_fast.load(tuned)


@pytest.mark.parametrize("top", [1, 7])
def test_the_top_options_are_those_of_full_ranking_from_a_part_of_the_work(top, model):
    options = [f"{colour} {number}" for colour in ("green", "red", "blue", "pink") for number in range(300)]
    rows = [{"instruction": f"Say {text}", "options": options} for text in ("red 3", "blue blue 5", "green 1")]
    nodes = []
    with model.answerer.model.decoder.register_forward_hook(lambda _, __, states: nodes.append(len(states))):
        full = model.predict(rows)
        every_node = sum(nodes)
        searched = model.predict(rows, top=top)
    assert sum(nodes) - every_node < every_node / 2
    for own, result in zip(searched, full):
        best = sorted(result["options"], key=lambda option: -option["logprob"])[:top]
        assert [option["option"] for option in own["options"]] == [option["option"] for option in best]
        assert [option["logprob"] for option in own["options"]] == pytest.approx([o["logprob"] for o in best], abs=1e-4)
        assert own["prediction"] == result["prediction"]


def test_rows_that_share_many_options_tokenize_them_once(tuned, monkeypatch):
    model, tokenized = mi_fast.load(tuned), []
    codec = model.answerer.codec
    monkeypatch.setattr(codec, "option", lambda *arguments: tokenized.append(arguments) or codec.answer(*arguments))
    for text in ("red", "blue"):
        model.predict([{"instruction": f"Say {text}", "options": [f"red {n}" for n in range(50)]}] * 3, top=1)
    assert len(tokenized) == 50


def test_many_box_options_follow_each_pictures_size(model, tuned, tmp_path):
    options = [[x, 0, x + 20, 20] for x in range(40)]
    rows = []
    for side in (64, 640):
        Image.new("RGB", (side, side)).save(tmp_path / f"{side}.png")
        rows.append({"id": side, "instruction": "Which?", "image": tmp_path / f"{side}.png", "options": options})
    (_, after_another), (alone,) = model.predict(rows, top=1), mi_fast.load(tuned).predict(rows[1:])
    assert after_another["prediction"] == alone["prediction"]
    assert after_another["logprob"] == pytest.approx(alone["logprob"], abs=1e-4)
