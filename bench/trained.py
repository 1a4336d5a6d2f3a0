"""A small trained model and its test rows, for the figures that depend on what a model believes.

The task is shaped like VQA: 3,129 answers of one to three words, whose frequencies follow Zipf's law. A question names
a topic, a picture has a colour, and the two together fix the answer. Some questions name several topics or none, and
rare topics are seen too seldom to be learnt, so the model ends up sure of some rows and at a loss on others.
"""

import argparse
from itertools import product
from math import ceil
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image

from bench import workloads
from bench.isolation import Result, isolated
from bench.reporting import add_cache, positive
from mi_fast.models.ofa.checkpoints.folder import write_folder
from mi_fast.models.ofa.checkpoints.scratch import scratch_bundle
from mi_fast.models.ofa.network.architecture import SIZES, Settings
from mi_fast.runtime.allocators import tune_allocators
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic
from mi_fast.training.config import TrainConfig
from mi_fast.training.run import train

ANSWERS = 3129
COLOURS = list(product((0, 255), repeat=3))
TOPICS = ceil(ANSWERS / len(COLOURS))
TOPICS_NAMED = {1: 0.7, 3: 0.2, 0: 0.1}  # How many a question names, and the share of such questions.
TRAINING_PHOTOS, TEST_PHOTOS = 8, 4  # Of each colour.
FILLER_WORDS = 6

# Most steps are taken on small pictures, where they are cheap. The last few get the model used to the real size.
SMALL_SIDE, BATCH, RATE = 32, 32, 1e-3
LAST_SHARE, LAST_BATCH, LAST_RATE = 0.1, 8, 1e-4


class Recipe(NamedTuple):
    size: str = "tiny"
    image_size: int = 256
    steps: int = 800


class Subject(NamedTuple):
    """What a benchmark is run on."""

    name: str
    model: str
    data: Path


def _photos(folder: Path, count: int, seed: int) -> list[list[str]]:
    """For each colour, noisy pictures with a cast of it."""
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    paths: list[list[str]] = [[] for _ in COLOURS]
    for (number, colour), index in product(enumerate(COLOURS), range(count)):
        pixels = (workloads.noise_pixels(random) + colour) / 2
        path = folder / f"{number}-{index}.jpg"
        Image.fromarray(pixels.astype(np.uint8)).reduce(2).save(path)
        paths[number].append(str(path))
    return paths


def _rows(photos: list[list[str]], count: int, seed: int, *, with_options: bool) -> list[dict[str, object]]:
    answers = workloads.answers(Random(0), ANSWERS)
    options = sorted(answers)  # So that their order says nothing of how often they are right.
    topic_words, filler_words = workloads.WORDS[:TOPICS], workloads.WORDS[-20:]
    zipf = [1 / rank for rank in range(1, ANSWERS + 1)]
    random = Random(seed)
    rows = []
    for _ in range(count):
        (named,) = random.choices(list(TOPICS_NAMED), list(TOPICS_NAMED.values()))
        answer, *decoys = random.choices(range(ANSWERS), zipf, k=max(named, 1))
        words = [topic_words[index // len(COLOURS)] for index in (answer, *decoys)][:named]
        words += random.choices(filler_words, k=FILLER_WORDS)
        random.shuffle(words)
        row: dict[str, object] = {
            "task": "questions",
            "instruction": "<QUESTION>",
            "question": " ".join(words),
            "image": random.choice(photos[answer % len(COLOURS)]),
            "target": answers[answer],
        }
        rows.append(row | {"options": options} if with_options else row)
    return rows


def _train(folder: Path, recipe: Recipe) -> Result:
    tune_allocators()
    photos = _photos(folder / "training-photos", TRAINING_PHOTOS, seed=0)
    data = workloads.write_rows(folder / "train.jsonl", _rows(photos, recipe.steps * BATCH, 1, with_options=False))
    model = folder / "start"
    if not model.exists():
        bundle = scratch_bundle(Settings(SIZES[recipe.size]), workloads.make_vocabulary(folder / "tokenizer"), seed=0)
        workloads.calibrate(bundle, [of_colour[0] for of_colour in photos], workloads.CALIBRATION_SIDE)
        with atomic(model) as partial:
            write_folder(bundle, partial)

    last_steps = max(round(LAST_SHARE * recipe.steps), 1)
    stages = {
        "small": {"image_size": SMALL_SIDE, "steps": recipe.steps, "batch_size": BATCH, "lr": RATE},
        "last": {"image_size": recipe.image_size, "steps": last_steps, "batch_size": LAST_BATCH, "lr": LAST_RATE},
    }
    for seed, (name, keys) in enumerate(stages.items()):
        settings = {"model": str(model), "data": data, "output": folder / name, "seed": seed, "log_every": 100}
        cheap = {"freeze_resnet": True, "dropout": 0, "micro_batch": keys["batch_size"]}
        model = train(TrainConfig.model_validate(settings | cheap | keys))
    return {}


def trained_subject(root: Path, recipe: Recipe, test_rows: int) -> Subject:
    """Trains the model unless `root` has it. The test rows are new questions on new pictures."""
    name = f"{recipe.size}/{recipe.image_size}, trained for {recipe.steps:,} steps"
    folder = root / f"trained-{'-'.join(map(str, recipe))}-{workloads.fingerprint(__file__)}"
    model = folder / "last" / "model"
    if not model.exists() and (fault := isolated(_train, folder, recipe).get("note")):
        raise UserError(f"training {fault}")
    photos = _photos(folder / "test-photos", TEST_PHOTOS, seed=1)
    data = workloads.write_rows(folder / "test.jsonl", _rows(photos, test_rows, 2, with_options=True))
    return Subject(name, str(model), data)


def add_subject(parser: argparse.ArgumentParser, rows: int) -> None:
    default = Recipe()
    parser.add_argument("--model", help="a model of your own, with --data (default: train a small one)")
    parser.add_argument("--data", type=Path, help="a file of rows for that model")
    parser.add_argument("--size", choices=list(SIZES), default=default.size, help="of the model to train")
    parser.add_argument("--image-size", type=positive, default=default.image_size, help="of the model to train")
    parser.add_argument("--steps", type=positive, default=default.steps, help="of its training")
    parser.add_argument("--rows", type=positive, default=rows, help=f"at most this many test rows (default: {rows})")
    add_cache(parser)


def chosen_subject(arguments: argparse.Namespace, root: Path) -> Subject:
    if bool(arguments.model) != bool(arguments.data):
        raise UserError("--model and --data go together")
    if arguments.model:
        return Subject(f"{arguments.model} on {arguments.data}", arguments.model, arguments.data)
    return trained_subject(root, Recipe(arguments.size, arguments.image_size, arguments.steps), arguments.rows)
