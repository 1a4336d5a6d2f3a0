"""What several test modules share: golden weights and small batches."""

import json
from functools import cache
from pathlib import Path

import torch

from mi_fast.data.packing import Shape, pack_prompts, pack_targets
from mi_fast.model.architecture import SIZES, Settings
from mi_fast.model.bundle import Bundle
from mi_fast.model.layouts import without_derived
from mi_fast.runtime.batch import Batch
from mi_fast.tokens.vocabulary import Vocabulary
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
