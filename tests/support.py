"""What several test modules share: golden weights, small batches, small data and quick runs."""

import json
from functools import cache
from pathlib import Path
from random import Random

import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

from mi_fast.models.ofa.batches.batch import Batch
from mi_fast.models.ofa.batches.packing import Shape, pack_prompts, pack_targets
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.layouts import without_derived
from mi_fast.models.ofa.network.architecture import SIZES, Settings
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from tests.golden.weights import weight

GOLDEN = Path(__file__).with_name("golden")
OFA_TINY = json.loads((GOLDEN / "ofa_tiny.json").read_text())
BART_SIZE = 50265


def write_bart_sized_tokenizer(folder):
    """Bytes, and filler up to bart-base's size, so that golden token ids apply without a download."""
    folder.mkdir(parents=True, exist_ok=True)
    Vocabulary.train([], 260, 0, 2).write(folder)
    ids = json.loads((folder / "vocab.json").read_text())
    (folder / "vocab.json").write_text(json.dumps(ids | {f"w{index}": index for index in range(len(ids), BART_SIZE)}))
    return folder


@cache
def golden_weights():
    names = without_derived(OFA_TINY["fairseq"])
    return {name: torch.from_numpy(weight(name, tuple(shape))) for name, shape in names.items()}


def golden_bundle(tokenizer_folder, **settings):
    vocabulary = Vocabulary.read(tokenizer_folder, 8192, 1000)
    return Bundle(golden_weights(), Settings(SIZES["tiny"], **settings), vocabulary)


def make_batch(examples, images, grid, shape=None):
    shape = shape or Shape.of(examples, len(images), grid**2)
    return Batch(images, pack_prompts(examples, grid, shape), pack_targets(examples, shape))


COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
TEMPLATES = {
    "colour": ["What colour is <REGION>?\n\n<OPTION>", "Pick the colour of <REGION>. <OPTION>"],
    "find": ["Where is the <TEXT> square?", "Find the <TEXT> square."],
    "echo": ["Repeat: <TEXT>", "Say <TEXT>"],
}
# A run of a few steps takes about a second with these.
QUICK = {"model": "scratch:nano", "image_size": 32, "bins": 16, "bpe_size": 320, "lr": 1e-3, "batch_size": 4}


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_squares(folder, count=8, seed=0):
    """Pictures of one square each, with rows of three tasks, one of them without a picture."""
    random = Random(seed)
    (folder / "img").mkdir(parents=True, exist_ok=True)
    (folder / "instructions.yaml").write_text(yaml.safe_dump(TEMPLATES))
    rows = []
    for index in range(count):
        colour, x, y = random.choice(list(COLOURS)), random.randrange(40), random.randrange(24)
        box, name = [x, y, x + 20, y + 20], f"img/{seed}-{index}.png"
        picture = Image.new("RGB", (64, 48), "white")
        picture.paste(COLOURS[colour], box)
        picture.save(folder / name)
        rows += [
            {"task": "colour", "image": name, "region": box, "options": list(COLOURS), "target": colour},
            {"task": "find", "image": name, "text": colour, "target": box},
            {"task": "echo", "text": f"{colour} " * (1 + index % 3) + str(index), "target": f"{colour} {index}"},
        ]
    return [{"id": f"r{number}"} | row for number, row in enumerate(rows)]


def quick_train(data, output, ds_config=None, **keys):
    from mi_fast.training.config import TrainConfig
    from mi_fast.training.run import train

    return train(TrainConfig(**QUICK | {"data": data, "output": output} | keys), ds_config and str(ds_config))


def weights_of(model_folder):
    return load_file(model_folder / "model.safetensors")


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)


def run_cli(capsys, *arguments):
    """The command's status, standard output and standard error, in this process."""
    from mi_fast.cli.main import main

    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    return ended.value.code or 0, *capsys.readouterr()
