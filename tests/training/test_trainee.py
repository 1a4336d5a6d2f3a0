"""A family that shares nothing with OFA trains, resumes and validates through the real engines and loop."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from mi_fast.models import families
from mi_fast.models.answerer import Answer, Answerer
from mi_fast.models.trainee import Start, StepData, Trainable, Trainee
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.tensor_files import write_tensors
from mi_fast.schema.values import Value
from mi_fast.training import log_sinks
from mi_fast.training.config import TrainConfig
from mi_fast.training.run import train
from tests.support import largest_difference, read_jsonl, write_jsonl

WORDS = ["north", "east", "south", "west"]
WEIGHTS_FILE = "toy.safetensors"
NO_LABEL = -100
STEPS = 6


def word_of(row):
    return WORDS.index(row.fields["text"].text)


class ToyAnswerer(Answerer):
    def __init__(self, table):
        self.table = table

    def answer(self, requests, decoding):
        for request in requests:
            best = WORDS[self.table[word_of(request.row)].argmax()]
            yield request, [Answer(Value("text", (best,)), logprob=0.0) for _ in request.wordings]

    def written_prompt(self, row, wording):
        return row.fields["text"]

    def answer_length(self, text, boxes):
        return 1


class ToyTrainee(Trainee):
    """A table with the logits of the answer to each word."""

    def __init__(self, table, rows, placement):
        self.table = table
        self.dataset = rows.dataset
        self.placement = placement

    def batch(self, words, labels):
        return tuple(torch.tensor(ids, device=self.placement.ranks.device) for ids in (words, labels))

    def step_data(self, mixture, positions):
        ranks, size = self.placement.ranks, self.placement.micro_batch
        rows = [self.dataset[mixture.row(position)] for position in positions[ranks.rank :: ranks.count]]
        words = [word_of(row) for row in rows]
        labels = [WORDS.index(row.target.text) for row in rows]
        batches = [self.batch(words[at : at + size], labels[at : at + size]) for at in range(0, len(rows), size)]
        return StepData(batches, tokens=len(rows), places=[row.place for row in rows], skipped=[])

    def filler(self):
        return self.batch([0], [NO_LABEL])

    def build(self):
        return torch.nn.Embedding.from_pretrained(self.table, freeze=False)

    def loss(self, model, batch):
        words, labels = batch
        return F.cross_entropy(model(words), labels, ignore_index=NO_LABEL, reduction="sum")

    def write(self, weights, folder, *, is_final):
        folder.mkdir()
        write_tensors(weights, folder / WEIGHTS_FILE)

    def answerer(self, weights):
        return ToyAnswerer(weights["weight"]), str(weights["weight"].tolist())


class ToyFamily(families.Family, Trainable):
    def claims(self, name):
        return name == "toy" or Path(name, WEIGHTS_FILE).exists()

    def read(self, choice):
        raise AssertionError("training has no need of this")

    def training(self):
        return self

    def model_files(self):
        return [WEIGHTS_FILE]

    def start(self, keys, checkpoint):
        table = load_file(checkpoint / WEIGHTS_FILE)["weight"] if checkpoint else torch.zeros(len(WORDS), len(WORDS))
        return Start(lambda rows, placement: ToyTrainee(table, rows, placement), templates={})

    def source_fingerprint(self, name):
        return None


@pytest.fixture
def train_toy(tmp_path, monkeypatch):
    """The task is to name the next word. Returns the trained weights."""
    monkeypatch.setattr(families, "families", lambda: [ToyFamily()])
    rows = [
        {"task": "next", "instruction": "What follows <TEXT>?", "text": word, "target": following}
        for word, following in zip(WORDS, WORDS[1:] + WORDS[:1])
    ]
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    keys = {"model": "toy", "data": data, "valid_data": data, "steps": STEPS, "batch_size": 4, "micro_batch": 3}
    keys |= {"lr": 0.5, "schedule": "constant", "precision": "fp32", "log_every": 1, "save_every": 2}

    def run(name, ds_config=None):
        model = train(TrainConfig(output=tmp_path / name, **keys), ds_config)
        return load_file(model / WEIGHTS_FILE)

    return run


def trained_by_plain_torch():
    table = torch.zeros(len(WORDS), len(WORDS), requires_grad=True)
    optimizer = torch.optim.AdamW([table], lr=0.5, weight_decay=0.01)
    for _ in range(STEPS):
        optimizer.zero_grad()
        F.cross_entropy(table, torch.arange(len(WORDS)).roll(-1)).backward()
        optimizer.step()
    return {"weight": table.detach()}


@pytest.mark.parametrize("ds_config", ["zero0", "zero2", "zero3"])
def test_it_learns_what_plain_torch_does_and_is_validated(ds_config, train_toy, tmp_path):
    assert largest_difference(train_toy("run", ds_config), trained_by_plain_torch()) < 1e-5
    assert read_jsonl(tmp_path / "run/metrics.jsonl")[-1]["valid_aggregate"] == 100


def test_its_checkpoints_are_pruned_and_resume_to_the_same_weights(train_toy, tmp_path, capsys):
    unbroken = train_toy("unbroken")
    assert sorted(path.name for path in tmp_path.glob("unbroken/checkpoints/*")) == ["step-00000004", "step-00000006"]
    shutil.copytree(tmp_path / "unbroken", tmp_path / "resumed", ignore=shutil.ignore_patterns("model", "step-*6"))
    assert largest_difference(train_toy("resumed"), unbroken) == 0
    assert "Resuming from step 4 of 6" in capsys.readouterr().err


def test_a_family_that_cannot_be_trained_is_refused(train_toy, monkeypatch):
    monkeypatch.setattr(ToyFamily, "training", families.Family.training)
    with pytest.raises(UserError, match="cannot be trained"):
        train_toy("run")


def test_a_new_log_sink_gets_what_the_file_does_though_another_fails(train_toy, tmp_path, monkeypatch, capsys):
    lines, closed = {}, []

    class Keeping:
        destination = "memory"

        def __init__(self, run, step):
            pass

        def add(self, step, metrics):
            lines.setdefault(step, {"step": step}).update(metrics)

        def close(self):
            closed.append(self.destination)

    class Failing(Keeping):
        destination = "the dashboard"

        def add(self, step, metrics):
            raise ConnectionError("it is down")

    monkeypatch.setattr(log_sinks, "SINKS", [*log_sinks.SINKS, Failing, Keeping])
    train_toy("run")
    assert len(lines) == STEPS
    assert list(lines.values()) == read_jsonl(tmp_path / "run/metrics.jsonl")
    assert closed == ["the dashboard", "memory"]
    assert capsys.readouterr().err.count("the dashboard could not be written (it is down); training goes on.") == 1
