from functools import cache

import pytest
from PIL import Image

from tests.support import COLOURS, write_jsonl

pytest.importorskip("transformers")
pytest.importorskip("peft")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny model of that family."""
    from tests.tiny_vlms import write_tiny_vlm

    return cache(lambda family: write_tiny_vlm(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    """Three photos of different shapes, with three, two and one rows, and two rows without a photo."""
    folder = tmp_path_factory.mktemp("rows")
    questions = [("What colour is it?", "{}"), ("Describe the picture.", "a {} square"), ("Is it {}?", "yes")]
    records = []
    for number, (colour, size) in enumerate(zip(COLOURS, [(64, 48), (24, 60), (40, 40)])):
        picture = Image.effect_mandelbrot(size, (-2, -1, 1, 1 + number), 50).convert("RGB")
        picture.paste(COLOURS[colour], (4, 4, 20, 20))
        picture.save(folder / f"{colour}.png")
        for question, answer in questions[number:]:
            texts = {"instruction": question.format(colour), "target": answer.format(colour)}
            records.append({"task": "look", "image": f"{colour}.png"} | texts)
    records += [{"task": "say", "instruction": f"Say {words}", "target": words} for words in ("one", "one two three")]
    return write_jsonl(folder / "rows.jsonl", records)
