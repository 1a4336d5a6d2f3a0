"""From a Hugging Face dataset to a tuned model, its scores and its report, with commands alone."""

import json
import shutil

import datasets
import pytest
import torch

import mi_fast
from mi_fast.data.decoders import DaliDecoder, PillowDecoder
from mi_fast.runtime.errors import UserError
from tests.data.forms import opened, photo
from tests.support import QUICK, largest_difference, read_jsonl, run_cli, weights_of, write_jsonl

NAMES = ["cat", "dog", "owl"]
INSTRUCTION = "Which animal is this? <OPTION>"
FLAGS = "--columns", "image=img", "--instruction", INSTRUCTION
SEEDS = {"train": range(12), "validation": range(12, 15), "test": range(15, 19)}


def labelled(seeds):
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)})
    columns = {"img": [{"bytes": photo(seed, 48), "path": None} for seed in seeds], "label": [s % 3 for s in seeds]}
    return datasets.Dataset.from_dict(columns, features=features)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The same data in hub/ as Parquet, and in loose/ as files."""
    root = tmp_path_factory.mktemp("forms")
    (root / "hub/data").mkdir(parents=True)
    for split, seeds in SEEDS.items():
        labelled(seeds).to_parquet(root / f"hub/data/{split}-00000-of-00001.parquet")
        rows = [{"img": f"{seed}.jpg", "target": NAMES[seed % 3], "options": NAMES} for seed in seeds]
        write_jsonl(root / f"loose/{split}.jsonl", rows)
        for seed in seeds:
            (root / f"loose/{seed}.jpg").write_bytes(photo(seed, 48))
    return root


def train(capsys, data, output, *more):
    keys = QUICK | {"data": data, "output": output, "steps": 4, "columns": "image=img", "instruction": INSTRUCTION}
    return run_cli(capsys, "train", *(f"{key}={value}" for key, value in keys.items()), *more)


def succeeded(ending):
    status, output, notices = ending
    assert status == 0, notices
    return output


def test_parquet_trains_and_scores_as_loose_files_do(root, capsys):
    assert "all 19 rows are good" in succeeded(run_cli(capsys, "check", root / "hub", *FLAGS))
    answers = {}
    for form in ("hub", "loose"):
        succeeded(train(capsys, root / form, root / f"{form}-run"))
        flags = "--model", root / "hub-run", "--data", root / form, "--output", root / f"{form}-test", *FLAGS
        succeeded(run_cli(capsys, "evaluate", *flags))
        lines = read_jsonl(root / f"{form}-test/predictions.jsonl")
        answers[form] = [(line["prediction"], line["references"], line["options"]) for line in lines]
    assert largest_difference(weights_of(root / "hub-run/model"), weights_of(root / "loose-run/model")) == 0
    assert answers["hub"] == answers["loose"]
    pictures = {json.loads((root / f"{form}-test/scores.json").read_text())["data"]["pictures"] for form in answers}
    assert len(pictures) == 1

    succeeded(run_cli(capsys, "report", root / "hub-test", "--output", root / "report.html"))
    assert "data:image/png;base64" in (root / "report.html").read_text()

    model = mi_fast.load(root / "hub-run")
    in_python = model.predict(labelled(SEEDS["test"]), columns={"image": "img"}, instruction=INSTRUCTION)
    by_command = succeeded(run_cli(capsys, "predict", "--model", root / "hub-run", "--input", root / "hub", *FLAGS))
    for result, line in zip(in_python, by_command.splitlines(), strict=True):
        assert result["logprob"] == pytest.approx(json.loads(line)["logprob"], abs=1e-4)
    for call in (lambda: model.predict([], colums="image=img"), lambda: mi_fast.load(root / "hub-run", devise="cpu")):
        with pytest.raises(UserError, match=r"has no keyword .*did you mean '(columns|device)'"):
            call()


def test_a_run_knows_its_data_wherever_it_lies_and_notices_another_picture(root, tmp_path, capsys):
    succeeded(train(capsys, root / "hub", tmp_path / "run"))
    moved = shutil.copytree(root / "hub", tmp_path / "moved")
    succeeded(train(capsys, moved, tmp_path / "run"))
    labelled([*range(11), 29]).to_parquet(moved / "data/train-00000-of-00001.parquet")
    status, _, notices = train(capsys, moved, tmp_path / "run")
    assert status == 1
    assert "the content of the pictures" in notices


def test_dali_decodes_the_bytes(root):
    pytest.importorskip("nvidia.dali")
    sources = [row.image for row in opened(root / "hub", "image=img")]
    dali, pillow = DaliDecoder(48, torch.device("cpu")), PillowDecoder(48, torch.device("cpu"))
    pictures = dali.open(sources)
    assert all(picture.is_plain for picture in pictures)  # Any other goes to Pillow.
    assert (dali.decode(pictures)[0].float() - pillow.decode(pictures)[0]).abs().mean() < 0.6
