"""What bf16 and int8 do to a trained model's answers and scores, against fp32.

    python bench/precision.py [--model M --data ROWS] [--rows N] [--cache FOLDER] [--json FILE] [--update-docs]

It runs `mi-fast evaluate` once in each precision. Without --model it trains a small model first (see
bench/trained.py). A larger model, or one with outlying activations, may suffer more: run this on your own.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bench import timing, trained, workloads
from bench.reporting import Report, Row, Table, figure, parser_for
from mi_fast.evaluation.files import PREDICTIONS_FILE, SCORES_FILE
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import read_json

ROWS = 1000
EXACT = "fp32"
ROUNDED = {"cpu": ("bf16", "int8"), "cuda": ("bf16", "fp16")}


class Outcome(NamedTuple):
    score: float  # The mean over the tasks, from 0 to 100.
    generated: list[Any]  # For each row and instruction.
    ranked: list[Any]  # For those with options.


def evaluate(subject: trained.Subject, precision: str, most_rows: int) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
        flags = {
            "--model": subject.model,
            "--data": subject.data,
            "--output": folder,
            "--precision": precision,
            "--max-rows-per-task": most_rows,
        }
        command = [sys.executable, "-m", "mi_fast", "evaluate", *(f"{flag}={value}" for flag, value in flags.items())]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"the evaluation in {precision} failed: {done.stderr.strip()}")
        tasks = read_json(Path(folder) / SCORES_FILE)["tasks"].values()
        generated = []
        ranked = []
        with (Path(folder) / PREDICTIONS_FILE).open(encoding="utf-8") as lines:
            for record in map(json.loads, lines):
                generated.append(record["prediction"])
                if "ranked" in record:
                    ranked.append(record["ranked"])
    return Outcome(statistics.mean(task["mean"] for task in tasks), generated, ranked)


def _changed_percent(answers: Sequence[Any], exact: Sequence[Any]) -> float | None:
    changed = sum(own != theirs for own, theirs in zip(answers, exact, strict=True))
    return 100 * changed / len(exact) if exact else None


def measure(arguments: argparse.Namespace, root: Path) -> Iterator[Row]:
    subject = trained.chosen_subject(arguments, root)
    exact = evaluate(subject, EXACT, arguments.rows)
    yield {"case": subject.name, "side": EXACT, "answers": len(exact.generated), "score": exact.score}
    for precision in ROUNDED[timing.default_device().type]:
        outcome = evaluate(subject, precision, arguments.rows)
        yield {
            "case": subject.name,
            "side": precision,
            "answers": len(outcome.generated),
            "score": outcome.score,
            "difference": outcome.score - exact.score,
            "generated_changed": _changed_percent(outcome.generated, exact.generated),
            "ranked_changed": _changed_percent(outcome.ranked, exact.ranked),
        }


def tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    fields = {
        "answers": "answers",
        "score": "score",
        "difference": "score - fp32's",
        "generated_changed": "generated answers that change, %",
        "ranked_changed": "ranked answers that change, %",
    }
    cells = [[row["side"], *(figure(row.get(field)) for field in fields)] for row in rows]
    return [Table((rows[0]["case"], *fields.values()), cells)]


def main() -> None:
    parser = parser_for(__doc__)
    trained.add_subject(parser, ROWS)
    arguments = parser.parse_args()
    try:
        with workloads.work_folder(arguments.cache) as root:
            Report("precision", tables).run(arguments, measure(arguments, root))
    except UserError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
