"""`mi-fast train` on the null GPU for a model of any size, in little host memory, with each step's counts.

    python -m tests.null_gpu --card a100 python -m tests.null_gpu.weightless model=large data=rows.jsonl output=run

`model` names a size. Its weights are allocated on the host and never touched, and nothing is saved.
"""

import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch

from bench.workloads import make_vocabulary
from mi_fast.cli import main as cli
from mi_fast.models.ofa.checkpoints.bundle import Bundle, weight_shapes
from mi_fast.models.ofa.network.architecture import SIZES, Settings
from mi_fast.models.ofa.training import start
from mi_fast.training.flat_engine import FlatEngine
from mi_fast.training.loop import Trainer
from tests.null_gpu.counters import counters, counting

GIB = 2**30


@cache
def _vocabulary():
    with tempfile.TemporaryDirectory() as folder:
        return make_vocabulary(Path(folder))


def weightless_bundle(size):
    settings, vocabulary = Settings(SIZES[size]), _vocabulary()
    shapes = weight_shapes(settings, vocabulary.size)
    return Bundle({name: torch.empty(like.shape) for name, like in shapes.items()}, settings, vocabulary)


@contextmanager
def without_host_weights():
    """Inside, the key `model` names a size, and training neither writes weights to the device nor reads them back."""
    with ExitStack() as stack:
        stack.enter_context(patch.object(start, "_read_pretrained", lambda config: weightless_bundle(config.model)))
        for owner, method in ((FlatEngine, "_write"), (Trainer, "save"), (Trainer, "_export")):
            stack.enter_context(patch.object(owner, method, lambda *_: None))
        yield


@contextmanager
def watching_steps(on_step):
    """Calls `on_step(trainer, counts)` after each training step."""
    step = Trainer._step

    def watched(trainer, *arguments):
        with counting() as counts:
            step(trainer, *arguments)
        on_step(trainer, counts)

    with patch.object(Trainer, "_step", watched):
        yield


def _print_step(trainer, counts):
    happened = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    memory = f"{counters.held_bytes / GIB:.1f} GiB held, {counters.peak_bytes / GIB:.1f} at the peak"
    print(f"Step {trainer.progress.step}: {happened}; {memory}", flush=True)


if __name__ == "__main__":
    with without_host_weights(), watching_steps(_print_step):
        cli.main(["train", "--gpus=1", *sys.argv[1:]])
