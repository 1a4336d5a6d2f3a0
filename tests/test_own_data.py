"""Each section of docs/own-data.md goes from a user's files to a tuned model and its scores."""

import json
import re
from pathlib import Path

import pytest

from mi_fast import DEFAULT_MODEL
from tests import manual
from tests.importers.helpers import picture
from tests.importers.test_import_coco import listed, write_coco
from tests.processes import ROOT
from tests.support import read_jsonl

PAGE = (ROOT / "docs/own-data.md").read_text()


@pytest.fixture
def follow(start, tmp_path, monkeypatch, capsys):
    """Runs a section's code in this process, with a tiny model, and returns what the last of it printed."""
    monkeypatch.chdir(tmp_path)

    def run_section(heading):
        section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        return manual.follow(section, capsys, monkeypatch, lambda words: manual.replaced(words, {DEFAULT_MODEL: start}))

    return run_section


def predictions(name):
    assert json.loads(Path(f"runs/{name}-test/scores.json").read_text())["tasks"]
    return read_jsonl(Path(f"runs/{name}-test/predictions.jsonl"))


def test_a_hugging_face_dataset(follow, tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=["healthy", "rusty"])})
    for split in ("train", "test"):
        pictures = [
            {"bytes": picture(tmp_path / f"{split}{index}.png").read_bytes(), "path": None} for index in range(2)
        ]
        table = datasets.Dataset.from_dict({"img": pictures, "label": [0, 1]}, features=features)
        (tmp_path / "beans/data").mkdir(parents=True, exist_ok=True)
        table.to_parquet(f"beans/data/{split}-00000-of-00001.parquet")
    follow("A Hugging Face dataset")
    assert [line["references"] for line in predictions("beans")] == [["healthy"], ["rusty"]]


def test_conversations(follow, tmp_path):
    turns = [("human", "<image>\nWhat is it?"), ("gpt", "A blur."), ("human", "Is it red?"), ("gpt", "No.")]
    conversations = [{"from": speaker, "value": text} for speaker, text in turns]
    images = [picture(tmp_path / f"photos/{index}.png").name for index in range(10)]
    rows = [{"id": image, "image": image, "conversations": conversations} for image in images]
    (tmp_path / "chat.json").write_text(json.dumps(rows, indent=2))
    follow("Conversations")
    (scored,) = tmp_path.glob("runs/chat/**/predictions.jsonl")
    references = [line["references"] for line in read_jsonl(scored)]
    assert references[:2] == [["A blur."], ["No."]]


def test_a_coco_export(follow, tmp_path):
    for split in ("train", "test"):
        folder = tmp_path / "export" / split
        write_coco(folder / "_annotations.coco.json", listed(folder, ["1.png"]))
    follow("A COCO export")
    assert {"region_generation", "object_grounding"} <= {line["task"] for line in predictions("parts")}


def test_a_folder_of_pictures(follow, tmp_path):
    for name in ("cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"):
        picture(tmp_path / "pet-photos" / name)
    follow("A folder of pictures")
    lines = predictions("pets")
    assert len(lines) == 2 * 5
    assert {line["ranked"] for line in lines} <= {"cat", "dog"}


def test_your_own_rows(follow, tmp_path):
    for name in ("1.jpg", "2.jpg"):
        picture(tmp_path / "shelves" / name, size=(400, 300))
    assert re.fullmatch(r"\[([\d.]+, ){3}[\d.]+\]\n", follow("Your own rows"))
    assert predictions("shelves")[0]["ranked"] in ("full", "low", "empty")
    assert "stock_level" in (tmp_path / "shelves.html").read_text()
