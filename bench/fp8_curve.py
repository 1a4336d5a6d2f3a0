"""Trains one small model with and without FP8, on a task that it must read the prompt to solve."""

import json
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from bench import plots, timing, workloads
from bench.isolation import Result, isolated
from bench.reporting import Report, Row, Table, figure
from mi_fast.runtime.devices import resolve_precision
from mi_fast.training.config import TrainConfig
from mi_fast.training.run import train

STEPS = 150
BATCH = 16
PROMPT_WORDS = 12
TARGET_WORDS = 4
DISTINCT_WORDS = 64
POINTS = 30


def _curve(root: Path, data: Path, size: str, steps: int, fp8: bool) -> Result:
    output = root / f"fp8-{fp8}"
    config = TrainConfig(
        model=f"scratch:{size}",
        data=data,
        output=output,
        image_size=32,
        bins=16,
        bpe_size=512,
        steps=steps,
        batch_size=BATCH,
        lr=1e-3,
        log_every=max(steps // POINTS, 1),
        fp8=fp8,
    )
    train(config)
    logged = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    return {"steps": [line["step"] for line in logged], "losses": [line["loss"] for line in logged]}


def curves(root: Path, steps: int) -> Iterator[Row]:
    random = Random(0)

    def row() -> dict[str, str]:
        words = random.choices(workloads.WORDS[:DISTINCT_WORDS], k=PROMPT_WORDS)
        return {"instruction": "<TEXT>", "text": " ".join(words), "target": " ".join(words[:TARGET_WORDS])}

    data = workloads.write_rows(root / "copy.jsonl", (row() for _ in range(steps * BATCH)))
    device = timing.default_device()
    on_gpu = device.type == "cuda"
    size = "tiny" if on_gpu else "nano"
    case = f"OFA-{size} from scratch, copying {TARGET_WORDS} of {PROMPT_WORDS} words"
    fp8_side = "fp8" if on_gpu else "fp8, rounding emulated on the CPU"
    for fp8, side in ((False, resolve_precision("auto", device)), (True, fp8_side)):
        yield {"case": case, "side": side} | isolated(_curve, root, data, size, steps, fp8)


def _tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    cells = [
        [row["side"], *map(figure, (row["losses"][0], statistics.mean(row["losses"]), row["losses"][-1]))]
        for row in rows
        if "losses" in row
    ]
    return [Table(("precision", "first loss", "mean loss", "last loss"), cells)]


REPORT = Report("fp8", _tables, plots.loss_curves)
