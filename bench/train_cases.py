"""The configurations that bench/train.py measures, and the targets that it holds them to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.rates import PRODUCTS
from bench.reporting import Row, Target, fastest, lookup, ratio, time_over_ours
from mi_fast.models.ofa.network.architecture import SIZES
from mi_fast.runtime.errors import UserError
from mi_fast.training.config import TrainConfig, checked_config, parse_overrides

OURS = "ours"
TUNED = "tuned stock"
STOCK = "stock"
SIDES = OURS, TUNED, STOCK
TUNED_EAGER = "tuned stock, eager"
SIDES_BY_BASELINES = {"compiled": SIDES, "eager": SIDES, "tuned": (OURS, TUNED, TUNED_EAGER), "off": (OURS,)}

BATCH_32 = "large/384/32"
BATCH_8 = "large/384/8"
RAGGED = "large/384/32 lengths=ragged"
WARM_START = "large/384/32 baselines=off"  # It follows BATCH_32, which has filled the compilers' caches.

GPU_GRIDS = {
    "quick": [BATCH_32, WARM_START],
    "batch8": [BATCH_8],
    "ragged": [RAGGED, f"{RAGGED} missing_image=omit"],
    "variants": [
        f"{BATCH_32} {keys}"
        for keys in (
            "kernels=triton",
            "fp8=true",
            "lora_rank=16",
            "activation_checkpointing=true",
            "freeze_resnet=true",
        )
    ],
    "systems": [f"{BATCH_32} {keys}" for keys in ("decoder=pillow", "zero=0", "zero=1", "zero=3", "precision=fp16")],
    "base": ["base/256/48 lengths=150x21"],
    "long": ["large/480/12 lengths=200x70"],
    "sizes": [
        "tiny/224/128 baselines=off",
        "medium/320/50 lengths=ragged baselines=off",
        "huge/384/16 baselines=off",
    ],
}
CPU_FIXED = "base/256/8 baselines=tuned"
CPU_RAGGED = "base/256/8 lengths=ragged baselines=tuned"
CPU_GRIDS = {
    "base": [CPU_FIXED, CPU_RAGGED],
    "variants": ["base/256/8 precision=fp32 baselines=off", "base/256/8 lora_rank=16"],
    "small": ["tiny/128/4 baselines=eager", "nano/96/16 lengths=ragged baselines=eager"],
}


@dataclass(frozen=True)
class Case:
    name: str
    size: str
    lengths: str
    zero: int
    baselines: str
    keys: dict[str, Any]

    @staticmethod
    def parse(name: str) -> "Case":
        shape, *settings = name.split() or [""]
        if not (found := re.fullmatch(rf"({'|'.join(SIZES)})/(\d+)/(\d+)", shape)):
            raise UserError(f"{name}: a case starts with SIZE/PIXELS/BATCH, and the sizes are {', '.join(SIZES)}")
        keys = parse_overrides(settings)
        lengths = keys.pop("lengths", "64x8")
        zero = keys.pop("zero", "2")
        # The baselines have no counterpart to a variant of ours.
        is_variant = zero != "2" or keys.get("precision") == "fp16" or bool(keys.keys() - {"precision", "baselines"})
        baselines = keys.pop("baselines", "off" if is_variant else "compiled")
        if not re.fullmatch(r"ragged|\d+x\d+", lengths):
            raise UserError(f"{name}: lengths is ragged, or PROMPTxTARGET such as 64x8")
        if zero not in ("0", "1", "2", "3"):
            raise UserError(f"{name}: zero is 0, 1, 2 or 3")
        if baselines not in SIDES_BY_BASELINES or (is_variant and baselines != "off"):
            raise UserError(f"{name}: baselines is compiled, eager, tuned or off, and only off with a variant of ours")
        size, image_size, batch_size = found.groups()
        keys = {"image_size": image_size, "batch_size": batch_size, "micro_batch": batch_size} | keys
        case = Case(name=name, size=size, lengths=lengths, zero=int(zero), baselines=baselines, keys=keys)
        case.config(model=Path(), data=Path(), steps=1)  # Refuses a wrong key now, before anything is measured.
        return case

    def config(self, model: Path, data: Path, steps: int) -> TrainConfig:
        values = self.keys | {"model": str(model), "data": data, "steps": steps}
        return checked_config(values, dict.fromkeys(values, self.name))


def cpu_targets(rows: Sequence[Row]) -> list[Target]:
    """Each against the better of tuned stock's two forms."""
    tuned = TUNED, TUNED_EAGER

    def memory(case: str) -> float | None:
        peaks = [peak for side in tuned if (peak := lookup(rows, case, side, "peak_mb"))]
        return ratio(lookup(rows, case, OURS, "peak_mb"), min(peaks, default=None))

    over_products = ratio(lookup(rows, CPU_FIXED, OURS), lookup(rows, CPU_FIXED, PRODUCTS))
    ragged_lead = ratio(fastest(rows, CPU_RAGGED, tuned), lookup(rows, CPU_RAGGED, OURS))
    return [
        Target(f"Fixed lengths: ours / {PRODUCTS}", over_products, bound=1.3, is_ceiling=True),
        Target("Ragged: tuned stock's time / ours", ragged_lead, bound=2),
        Target("Fixed lengths: our peak memory / tuned stock's", memory(CPU_FIXED), bound=1, is_ceiling=True),
        Target("Ragged: our peak memory / tuned stock's", memory(CPU_RAGGED), bound=1, is_ceiling=True),
    ]


def gpu_targets(rows: Sequence[Row]) -> list[Target]:
    memory = ratio(lookup(rows, BATCH_32, OURS, "activation_mb"), lookup(rows, BATCH_32, STOCK, "activation_mb"))
    return [
        Target("Batch 32: tuned stock's time / ours", time_over_ours(rows, BATCH_32, TUNED), bound=2),
        Target("Batch 32: stock's time / ours", time_over_ours(rows, BATCH_32, STOCK), bound=5),
        Target("Batch 8: tuned stock's time / ours", time_over_ours(rows, BATCH_8, TUNED), bound=2),
        Target("Ragged: tuned stock's time / ours", time_over_ours(rows, RAGGED, TUNED), bound=2.5),
        Target("Activation memory: ours / stock's", memory, bound=0.5, is_ceiling=True),
        Target(
            "First step from a warm cache, s", lookup(rows, WARM_START, OURS, "first_step_s"), bound=30, is_ceiling=True
        ),
        Target("Recompiles as lengths vary", lookup(rows, RAGGED, OURS, "recompiles"), bound=0, is_ceiling=True),
    ]


def attention_targets(rows: Sequence[Row]) -> list[Target]:
    """From the rows that bench/attention.py writes."""
    timed = [row | {"case": row["problem"], "side": row["name"]} for row in rows]
    peers = (row for row in timed if row["side"] != OURS and "no bias" not in row["side"])
    leads = [lead for row in peers if (lead := time_over_ours(timed, row["case"], row["side"]))]
    headline = time_over_ours(timed, "32 x 640, 16 heads of 64", "FlexAttention, tuned")
    return [
        Target("Attention, 32 x 640: tuned FlexAttention's time / ours", headline, bound=1.6),
        Target("Attention: the least of any peer's time / ours, at any shape", min(leads, default=None), bound=1),
    ]
