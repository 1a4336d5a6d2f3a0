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

STEPS, BATCH, PROMPT_WORDS, TARGET_WORDS, DISTINCT_WORDS = 150, 16, 12, 4, 64
POINTS = 30


def _curve(root: Path, data: Path, size: str, steps: int, fp8: bool) -> Result:
    output = root / f"fp8-{fp8}"
    train(
        TrainConfig(
            model=f"scratch:{size}", data=data, output=output, image_size=32, bins=16, bpe_size=512, steps=steps,
            batch_size=BATCH, lr=1e-3, log_every=max(steps // POINTS, 1), fp8=fp8,
        )
    )  # fmt: skip
    logged = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    return {"steps": [line["step"] for line in logged], "losses": [line["loss"] for line in logged]}


def curves(root: Path, steps: int) -> Iterator[Row]:
    random, device = Random(0), timing.default_device()
    texts = (random.choices(workloads.WORDS[:DISTINCT_WORDS], k=PROMPT_WORDS) for _ in range(steps * BATCH))
    rows = ({"instruction": "<TEXT>", "text": " ".join(t), "target": " ".join(t[:TARGET_WORDS])} for t in texts)
    data = workloads.write_rows(root / "copy.jsonl", rows)
    size, label = ("tiny", "fp8") if device.type == "cuda" else ("nano", "fp8, rounding emulated on the CPU")
    for fp8, side in ((False, resolve_precision("auto", device)), (True, label)):
        case = f"OFA-{size} from scratch, copying {TARGET_WORDS} of {PROMPT_WORDS} words"
        yield {"case": case, "side": side} | isolated(_curve, root, data, size, steps, fp8)


def _tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    cells = [
        [row["side"], *map(figure, (row["losses"][0], statistics.mean(row["losses"]), row["losses"][-1]))]
        for row in rows
        if "losses" in row
    ]
    return [Table(("precision", "first loss", "mean loss", "last loss"), cells)]


REPORT = Report("fp8", _tables, plots.loss_curves)
