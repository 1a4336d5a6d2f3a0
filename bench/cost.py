"""An ESTIMATE of a training step on an H100, from counts on the GPU stand-in. Nothing here is timed.

    python -m tests.null_gpu python bench/cost.py [KEY=VALUE ...] [--batch 32 8] [--top 20] [--json FILE]

It starts `mi-fast train` on OFA-large at 384 px, with 64 prompt and 8 target tokens a row and every fused kernel, and
counts one forward and backward pass and the step's end. cost_meter.py has the prices. KEY=VALUE goes to the trainer.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
import gc
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any
from unittest.mock import patch

import torch

from bench import workloads
from bench.cost_meter import Work, metering
from mi_fast.models.ofa.batches.batch import Batch
from mi_fast.runtime.console import print_table, show
from mi_fast.runtime.files import write_json
from mi_fast.training.flat_engine import FlatEngine

LENGTHS = "64x8"
# By batch size: the time that an H100 took for all attention in such a step, with the kernel that ours extends.
ATTENTION_MS = {32: 11.4, 8: 4.2}


@dataclass(frozen=True)
class Estimate:
    batch: int
    in_pass: list[Work]
    at_end: list[Work]
    activation_bytes: int
    """The pass's peak, beyond the weights, their gradients and the optimizer's state."""

    def summary(self) -> dict[str, float]:
        in_pass = Work.total(self.in_pass)
        at_end = Work.total(self.at_end)
        return {
            "batch": self.batch,
            "launches in a pass": in_pass.launches,
            "GB moved by a pass": round(in_pass.moved_bytes / 1e9, 1),
            "GB moved by the step's end": round(at_end.moved_bytes / 1e9, 1),
            "activations, GiB": round(self.activation_bytes / 2**30, 2),
            "pass without attention, ms": round(in_pass.ms, 1),
            "step's end, ms": round(at_end.ms, 1),
            "whole step, ms": round(in_pass.ms + at_end.ms + ATTENTION_MS[self.batch], 1),
        }


def _count(engine: FlatEngine, batch: Batch, batch_size: int) -> Estimate:
    from tests.null_gpu.counters import counters

    engine.try_out(batch)  # Compiles, and makes the constants that later passes reuse.
    torch.cuda.reset_peak_memory_stats()
    held_bytes = torch.cuda.memory_allocated()
    engine.try_out(batch)
    activation_bytes = torch.cuda.max_memory_allocated() - held_bytes
    with metering(lambda: counters.launches) as in_pass:
        engine.try_out(batch)
    with metering(lambda: counters.launches) as at_end:  # The pass replays from its graph, so it launches nothing.
        engine.step([batch], 1, 1, batch)
    return Estimate(batch_size, in_pass, at_end, activation_bytes)


def estimate(batch_size: int, keys: Sequence[str], folder: Path) -> Estimate:
    """Trains until the pass has its graph, then counts on that engine and its last batch."""
    from mi_fast.cli.main import main as mi_fast
    from tests.null_gpu.weightless import without_host_weights

    settings = [
        "model=large",
        f"data={workloads.training_rows(folder, LENGTHS, 4 * batch_size)}",
        f"output={folder / f'run-{batch_size}'}",
        f"batch_size={batch_size}",
        f"micro_batch={batch_size}",
        "steps=2",
        "decoder=pillow",
        "kernels=triton",
    ]
    with (
        without_host_weights(),
        patch.object(FlatEngine, "step", autospec=True, side_effect=FlatEngine.step) as step,
    ):
        try:
            mi_fast(["train", "--gpus=1", *settings, *keys])
        except SystemExit as end:
            if end.code:
                raise
    engine, (batch,), *_ = step.call_args.args
    return _count(engine, batch, batch_size)


def _print_groups(title: str, works: Sequence[Work], key: Callable[[Work], str], most: int | None = None) -> None:
    groups = defaultdict(list)
    for work in works:
        groups[key(work)].append(work)
    totals = sorted((Work.total(group, name=name) for name, group in groups.items()), key=lambda work: -work.ms)
    rows = [
        [work.name, work.launches, f"{work.flops / 1e12:.2f}", f"{work.moved_bytes / 1e9:.2f}", f"{work.ms:.2f}"]
        for work in totals[:most]
    ]
    print_table(["", "launches", "TFLOP", "GB", "estimated ms"], rows, title)


def _report(estimates: Sequence[Estimate], top: int) -> None:
    for each in estimates:
        _print_groups(f"Batch {each.batch}: a pass", each.in_pass, key=lambda work: work.kind)
        if top:
            _print_groups("Its costliest calls", each.in_pass, key=lambda work: work.name, most=top)
            _print_groups("The step's end", each.at_end, key=lambda work: work.name, most=top)
    summaries = [each.summary() for each in estimates]
    figures = [name for name in summaries[0] if name != "batch"]
    rows = [[name, *(summary[name] for summary in summaries)] for name in figures]
    print_table(["", *(f"batch {each.batch}" for each in estimates)], rows, "Estimates")
    show("Launches, bytes and memory are counts. Times come from a model of an H100, and are not measurements.")


def _as_json(each: Estimate) -> dict[str, Any]:
    return {**each.summary(), "pass": list(map(asdict, each.in_pass)), "end": list(map(asdict, each.at_end))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, nargs="+", choices=list(ATTENTION_MS), default=list(ATTENTION_MS))
    parser.add_argument("--top", type=int, default=0, help="also list this many of the costliest calls")
    parser.add_argument("--json", type=Path, help="also write every call's counts to this file")
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE", help="training keys; give them before --batch")
    arguments = parser.parse_args()
    try:
        import tests.null_gpu.counters  # noqa: F401
    except (OSError, ValueError):
        parser.error("only the GPU stand-in counts launches; run: python -m tests.null_gpu python bench/cost.py")
    estimates = []
    with tempfile.TemporaryDirectory(prefix="mi-fast-cost-") as folder:
        for batch_size in dict.fromkeys(arguments.batch):
            estimates.append(estimate(batch_size, arguments.keys, Path(folder)))
            gc.collect()  # Frees that engine's memory.
    _report(estimates, arguments.top)
    if arguments.json:
        write_json(arguments.json, {"is_estimate": True, "rows": list(map(_as_json, estimates))})


if __name__ == "__main__":
    main()
