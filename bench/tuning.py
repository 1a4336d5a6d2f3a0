"""LoRA on SmolVLM: `mi-fast train` against transformers' Trainer with peft, on the same rows.

    python bench/tuning.py [--case CASE ...] [--image-size N] [--json FILE] [--update-docs]

Both sides train two epochs from the same adapters, and their losses must agree at every step. The time is that of the
steps, with reading and decoding the photos, and without start-up and saving. A photo's features are computed in the
first epoch, so that is reported apart from the later one.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from bench import timing, tuning_sides, workloads
from bench.isolation import isolated
from bench.reporting import Report, Row, Table, Target, add_cache, figure, lookup, parser_for, positive, target_table
from mi_fast.runtime.devices import automatic_precision

MODEL = workloads.SMOLVLM
RIVAL = "Trainer with peft"
SIDES = {"ours": tuning_sides.ours, RIVAL: tuning_sides.trainer_with_peft}
EPOCH_NAMES = ("first epoch", "later epoch")

_BATCH_SIZE = 8
_WANTED_RATIO = 2
_LOSS_TOLERANCE = {"fp32": 0.002, "bf16": 0.02}  # Relative, at every step.

_THINGS = ("dog", "red bus", "wooden table", "young girl", "pizza", "tall giraffe", "bicycle", "old man", "kite")
_PLACES = ("in a park", "next to a window", "on a busy street", "near the water", "under a large tree")


class Case(NamedTuple):
    photos: int
    rows_per_photo: int


# COCO's captions and VQA have about five rows a photo. With one, a first epoch has nothing to reuse.
CASES = {"5 rows a photo": Case(photos=8, rows_per_photo=5), "1 row a photo": Case(photos=40, rows_per_photo=1)}


def _turn(random: Random) -> dict[str, str]:
    """A caption, a question or a choice, about as long as the benchmark's."""

    def sentence() -> str:
        return f"a {random.choice(_THINGS)} and a {random.choice(_THINGS)} {random.choice(_PLACES)}"

    choices = [sentence() for _ in range(3)]
    turns = [
        ("Write a one-sentence caption for this photo.", sentence()),
        (f"What is the {random.choice(_THINGS)} standing next to? Answer in a word or two.", random.choice(_THINGS)),
        (f'Is "{sentence()}" a true description of this photo?\nOptions:\n- yes\n- no', random.choice(["yes", "no"])),
        ("Which caption was written for this photo?\nOptions:\n- " + "\n- ".join(choices), random.choice(choices)),
    ]
    instruction, target = random.choice(turns)
    return {"instruction": instruction, "target": target}


def write_rows(root: Path, case: Case, path: Path) -> Path:
    random = Random(0)
    # Features are kept by a photo's content, so a repeat would flatter our side.
    photos = workloads.photos(root / "tuning", case.photos, distinct=case.photos) * case.rows_per_photo
    return workloads.write_rows(path, [{"task": tuning_sides.TASK, "image": photo} | _turn(random) for photo in photos])


def _loss_gap(first: Row, second: Row) -> float:
    return max(abs(one / other - 1) for one, other in zip(first["losses"], second["losses"], strict=True))


def measure(arguments: argparse.Namespace, root: Path) -> Iterator[Row]:
    automatic, _ = automatic_precision(timing.default_device())
    precision = "bf16" if automatic == "bf16" else "fp32"
    for name in arguments.case:
        case = CASES[name]
        found: dict[str, Row] = {}
        for side, run in SIDES.items():
            with tempfile.TemporaryDirectory(dir=root) as folder:
                rows = write_rows(root, case, Path(folder, "rows.jsonl"))
                job = tuning_sides.Job(MODEL, rows, Path(folder, "run"), arguments.image_size, _BATCH_SIZE, precision)
                found[side] = isolated(run, job)
        if all("losses" in row for row in found.values()):
            gap = _loss_gap(*found.values())
            found["ours"]["loss_gap"] = gap
            if gap > _LOSS_TOLERANCE[precision]:
                found["ours"]["note"] = f"wrong: the losses differ by {gap:.1%}"
        shared = {"rows": case.photos * case.rows_per_photo, "precision": precision, "image_size": arguments.image_size}
        yield from ({"case": name, "side": side, **shared, **row} for side, row in found.items())


def tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    cells = []
    targets = []
    for row in rows:
        if "epoch_s" not in row:
            continue
        rates = [figure(row["rows"] / seconds) for seconds in row["epoch_s"]]
        gap = f"{row['loss_gap']:.2%}" if "loss_gap" in row else ""
        losses = f"{row['losses'][0]:.3f} to {row['losses'][-1]:.3f}"
        cells.append([row["case"], row["side"], row["precision"], *rates, losses, gap, figure(row["peak_mb"])])
        rival_s: Sequence[float] = lookup(rows, row["case"], RIVAL, "epoch_s") or ()  # type: ignore[assignment]
        if row["side"] == "ours":
            for epoch, theirs, own in zip(EPOCH_NAMES, rival_s, row["epoch_s"]):
                targets.append(Target(f"{row['case']}, {epoch}: x {RIVAL}", theirs / own, bound=_WANTED_RATIO))
    rate_columns = [f"samples/s, {epoch}" for epoch in EPOCH_NAMES]
    columns = ["case", "side", "precision", *rate_columns, "loss", "largest gap in loss", "peak MB on the host"]
    return [Table(columns, cells), target_table(targets)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--case", nargs="+", default=list(CASES), choices=list(CASES), metavar="CASE")
    parser.add_argument("--image-size", type=positive, default=512, help="512 is one tile; the model's own is 2048")
    add_cache(parser)
    arguments = parser.parse_args()
    with workloads.work_folder(arguments.cache) as root:
        Report("tuning", tables).run(arguments, measure(arguments, root))


if __name__ == "__main__":
    main()
