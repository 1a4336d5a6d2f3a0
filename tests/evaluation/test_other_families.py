"""A family of models that is not OFA, and is no network at all, goes through the commands."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import mi_fast
from mi_fast.models import families
from mi_fast.models.answerer import Answer, Answerer
from mi_fast.schema.values import Value
from tests.support import read_jsonl, run_cli, write_jsonl


class Parrot(Answerer):
    """Repeats the prompt's last word, and ranks shorter options higher."""

    def written_prompt(self, row, wording):
        words = wording.template.texts[0]
        for slot, text in zip(wording.template.slots, wording.template.texts[1:]):
            words += row.fields[slot].text + text
        return Value("text", (words,))

    def answer_length(self, text, boxes):
        return len(text.split()) + boxes

    def answer(self, requests, decoding):
        for request in requests:
            yield request, [self._answer(request, wording) for wording in request.wordings]

    def _answer(self, request, wording):
        last_word = self.written_prompt(request.row, wording).text.split()[-1]
        lengths = np.array([len(option.text) for option in request.row.options], float)
        return Answer(
            value=Value("text", (last_word,)) if request.generate else None,
            option_logprobs=-lengths if request.rank else None,
        )


class StoredParrot(families.StoredModel):
    def identity(self):
        return {"name": "parrot:grey", "fingerprint": "grey"}

    def answerer(self, device, compute):
        return Parrot()


class Parrots(families.Family):
    def claims(self, name):
        return name.startswith("parrot:")

    def read(self, choice):
        return StoredParrot()


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(sys.modules, "parrots", SimpleNamespace(FAMILY=Parrots()))
    monkeypatch.setattr(families, "FAMILY_MODULES", ("parrots", *families.FAMILY_MODULES))


ROWS = [
    {"task": "say", "instruction": ["Say <WORD>", "Is it <WORD> or no"], "word": word, "options": ["yes", "no"]}
    | {"target": word}
    for word in ("yes", "yes", "yes", "no")
]


def test_it_is_evaluated_and_scored(tmp_path, capsys):
    data = write_jsonl(tmp_path / "rows.jsonl", ROWS)
    status, _, error = run_cli(capsys, "evaluate", "--model", "parrot:grey", "--data", data, "--output", tmp_path / "e")
    assert status == 0, error

    lines = read_jsonl(tmp_path / "e/predictions.jsonl")
    assert [(line["prompt"], line["prediction"], line["ranked"]) for line in lines[:2]] == [
        ("Say yes", "yes", "no"),
        ("Is it yes or no", "no", "no"),
    ]
    scores = json.loads((tmp_path / "e/scores.json").read_text())
    task = scores["tasks"]["say"]
    assert task["per_instruction"] == [100, 25]
    assert [(other["decode"], other["mean"]) for other in task["others"]] == [("rank", 25)]
    assert scores["model"] == {"name": "parrot:grey", "fingerprint": "grey"}


def test_it_is_loaded_and_predicts():
    model = mi_fast.load("parrot:grey")
    assert [result["prediction"] for result in model.predict(ROWS, decode="free")] == ["yes", "yes", "yes", "no"]
    assert model.predict(ROWS[:1], top=1)[0]["options"][0] == {"option": "no", "logprob": -2}
    with pytest.raises(mi_fast.UserError, match=r"rows\[0\]: this model cannot give an image"):
        model.predict([{"instruction": "Draw", "output": "image"}])


def test_attention_is_refused_if_it_has_none_to_show(squares, tmp_path, capsys):
    status, _, error = run_cli(capsys, "attention", "--model", "parrot:grey", "--data", squares, "--output", tmp_path)
    assert (status, error.splitlines()[-1]) == (1, "error: this model does not show its attention")


def test_a_setting_that_it_has_no_use_for_is_refused_by_name():
    with pytest.raises(mi_fast.UserError, match="--box-convention does not apply to parrot:grey"):
        mi_fast.load("parrot:grey", box_convention="pixels")
    with pytest.raises(mi_fast.UserError, match="--concurrency does not apply to parrot:grey"):
        mi_fast.load("parrot:grey", concurrency=2)
