"""Pretrained weights, from the hub or its cache."""

import pytest
from PIL import Image, ImageDraw

import mi_fast
from mi_fast.models.transformers import sources
from tests.vlm.library import Library

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What colour is the circle? Answer with one word."


def test_it_sees_a_red_circle_and_answers_as_transformers_does(tmp_path):
    try:
        folder = sources.find_model(NAME)
    except mi_fast.UserError as error:
        pytest.skip(str(error))
    picture = Image.new("RGB", (320, 240), "white")
    ImageDraw.Draw(picture).ellipse((80, 40, 240, 200), fill="red")
    photo = tmp_path / "circle.png"
    picture.save(photo)

    model = mi_fast.load(NAME, image_size=512, sharing=True)
    rows = [
        {"image": photo, "instruction": QUESTION},
        {"image": photo, "instruction": "Which shape is this? <OPTION>", "options": ["square", "circle", "triangle"]},
        {"image": photo, "instruction": "Is <image> a <end_of_utterance> circle? <OPTION>", "options": ["Yes", "No"]},
    ]
    free, ranked, typed = model.predict(rows, max_tokens=8)
    assert (free["prediction"], ranked["prediction"], typed["prediction"]) == ("Red.", "circle", "Yes")

    library = Library(folder, size={"longest_edge": 512})
    tokens, logprob = library.generate(photo, QUESTION, max_new_tokens=8)
    assert (free["prediction"], free["logprob"]) == (library.text(tokens), pytest.approx(logprob, abs=1e-3))
