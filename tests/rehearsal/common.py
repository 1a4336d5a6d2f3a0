"""What the scenarios share. They run on the null GPU, and test_rehearsal.py starts them."""

import gc
from contextlib import contextmanager, suppress
from random import Random

import torch
from PIL import Image

from bench import workloads
from mi_fast.models.ofa.checkpoints.folder import write_folder
from mi_fast.models.ofa.checkpoints.scratch import scratch_bundle
from mi_fast.models.ofa.network.architecture import SIZES, Settings
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.training.config import TrainConfig
from mi_fast.training.run import train
from tests.null_gpu.counters import counters
from tests.null_gpu.weightless import GIB, watching_steps

SMALL = {"model": "scratch:nano", "image_size": 64, "bins": 16, "bpe_size": 320, "batch_size": 8, "steps": 8}
FUSED = SMALL | {"kernels": "triton"}  # Spares the compiling that the choice of kernels needs.
# In a step. Where DeepSpeed ends the step itself, it reads norms and overflow flags back.
HOST_WAITS_BY_STAGE = {"zero0": 12, "zero1": 0, "zero2": 0, "zero2_offload": 12, "zero3": 12}
_CONTEXT_GIB = 0.6
_PAGE_BYTES = 20 << 20


def write_rows(folder, count, lengths, text_share=0.0):
    """`lengths(random, is_text)` gives a row's prompt and target lengths, in tokens of `workloads`' vocabulary."""
    folder.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (24, 24), "red").save(folder / "red.jpg")
    random, rows = Random(0), []
    for index in range(count):
        is_text = random.random() < text_share
        prompt, target = lengths(random, is_text)
        row = {"task": "words", "instruction": "<TEXT>", "text": workloads.words(random, prompt - 2)}
        row["target"] = workloads.words(random, target - 1)
        if not is_text:  # Pictures are told apart by their paths.
            (folder / f"{index}.jpg").hardlink_to(folder / "red.jpg")
            row["image"] = f"{index}.jpg"
        rows.append(row)
    return workloads.write_rows(folder / "rows.jsonl", rows)


def varied_lengths(random, is_text):
    return random.randint(4, 60), random.choice([2, 2, 2, 3, 5, 9, 30])


def small_model(root):
    """A model folder. It is made on the host, since weights that come back from the null GPU are all zero."""
    vocabulary = Vocabulary.train([], 260, 0, 16)
    settings = Settings(SIZES["nano"], image_size=64, bin_span=64, bins=16, codes=0)
    write_folder(scratch_bundle(settings, vocabulary, seed=0), root / "model")
    return root / "model"


class _Enough(Exception):
    pass


def counted_training(ds_config=None, stop_after=None, after_step=lambda trainer: None, **keys):
    """Trains, and returns each step's counts."""
    steps = []

    def note(trainer, counts):
        steps.append(counts)
        after_step(trainer)
        if len(steps) == stop_after:
            raise _Enough

    with watching_steps(note), suppress(_Enough):
        train(TrainConfig(**keys), ds_config)
    return steps


def total(steps, name):
    return sum(counts[name] for counts in steps)


def assert_steady(steps, *, host_waits=0, graphs=True):
    """The first step may still load kernels, such as the optimizer's."""
    assert len(steps) == SMALL["steps"]
    assert max(counts["host_waits"] for counts in steps) <= host_waits
    assert total(steps, "compiled_graphs") == 0
    assert total(steps[1:], "loaded_kernels") == 0
    assert total(steps, "captures") == 0
    assert all(counts["replays"] > 0 if graphs else counts["replays"] == 0 for counts in steps)


@contextmanager
def card_of(gib):
    """Leaves only as much memory free as a card of that size has."""
    gc.collect()
    torch.cuda.empty_cache()
    ballast_bytes = torch.cuda.mem_get_info()[0] - int((gib - _CONTEXT_GIB) * GIB)
    # In whole pages, or something else could settle in the last one and keep it all from being freed.
    ballast = torch.empty(ballast_bytes // _PAGE_BYTES * _PAGE_BYTES, dtype=torch.uint8, device="cuda")
    counters.peak_bytes = counters.held_bytes
    yield
    del ballast
