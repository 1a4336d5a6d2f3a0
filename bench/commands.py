"""Times each command as a user runs it, start-up included, on a small input and a large one.

    python bench/commands.py [--only NAME ...] [--json FILE] [--update-docs]

The model is nano at 64 px with OFA's vocabulary, so that the time is mi_fast's own and not the matrix products'.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple

from bench import workloads
from bench.build import write_coco
from bench.reporting import ROOT, Report, Row, Table, figure, parser_for
from mi_fast.evaluation.files import PREDICTIONS_FILE
from mi_fast.runtime.files import remove

_MI_FAST = sys.executable, "-m", "mi_fast"
_PYTHON_API = """
import json, sys, mi_fast
model = mi_fast.load(sys.argv[1], image_size=64)
model.predict([json.loads(line) for line in open(sys.argv[2])], max_tokens=8)
"""
# A command that ends within this time is run several times, and the median counts.
_QUICK_S = 1
_QUICK_RUNS = 5
_NO_INPUT = Path(os.devnull)


class Command(NamedTuple):
    name: str
    input: str
    arguments: Sequence[object]
    standard_input: Path = _NO_INPUT


def _predictions(path: Path, rows: int, metric: str) -> Path:
    random = Random(0)

    def line(row: int, instruction: int) -> dict[str, object]:
        texts = {"prediction": workloads.words(random, 8), "references": [workloads.words(random, 10)]}
        return {"task": f"t{row % 9}", "id": row, "instruction": instruction, "metric": metric} | texts

    return workloads.write_rows(path, (line(row, instruction) for row in range(rows) for instruction in range(5)))


def commands(root: Path) -> Iterator[Command]:
    model = workloads.model_folder(root, "nano")
    out = root / "out"
    arguments: Sequence[object]
    sized = "--model", model, "--image-size", 64
    yield Command("--help", "", [*_MI_FAST, "--help"])
    yield Command("train --help", "", [*_MI_FAST, "train", "--help"])
    for name in ("--version", "tasks", "datasets"):
        yield Command(name, "", [*_MI_FAST, name])
    for metric, count in (("accuracy", 10), ("rouge_l", 10), ("accuracy", 20_000), ("rouge_l", 20_000)):
        path = _predictions(root / "predictions.jsonl", count, metric)
        yield Command("score", f"{5 * count:,} lines, {metric}", [*_MI_FAST, "score", path])
        if metric == "accuracy":
            yield Command("compare", f"{5 * count:,} lines each", [*_MI_FAST, "compare", path, path])
    for scale in (0.001, 0.1):
        write_coco(root / f"raw{scale}", scale)
        arguments = "build", "--raw", root / f"raw{scale}", "--output", out
        yield Command("build", f"COCO with {round(600_000 * scale):,} boxes", [*_MI_FAST, *arguments])
    yield Command("predict", "one question", [*_MI_FAST, "predict", *sized, "--instruction", "Hi", "--max-tokens", 8])
    for count in (10, 1000):
        rows = workloads.question_rows(root, count // 2, 4) + workloads.question_rows(root, count // 2, 0)
        rows = [row | {"image": photo} for row, photo in zip(rows, workloads.photos(root, count))]
        data = workloads.write_rows(root / "rows.jsonl", rows)
        label = f"{count:,} rows and photos"
        yield Command("check", label, [*_MI_FAST, "check", data])
        arguments = "--input", data, "--output", out, "--max-tokens", 8
        yield Command("predict", label, [*_MI_FAST, "predict", *sized, *arguments])
        arguments = "--input", "-", "--max-tokens", 8
        yield Command("predict --input -", label, [*_MI_FAST, "predict", *sized, *arguments], standard_input=data)
        yield Command("load().predict", label, [sys.executable, "-c", _PYTHON_API, model, data])
        keys = f"model={model}", f"data={data}", f"output={root / f'run{count}'}", "image_size=64", "epochs=1"
        yield Command("train", f"{label}, one epoch", [*_MI_FAST, "train", *keys])
        arguments = "--data", data, "--output", root / f"scores{count}", "--max-tokens", 8
        yield Command("evaluate", f"{label}, five instructions", [*_MI_FAST, "evaluate", *sized, *arguments])
        yield Command("render", label, [*_MI_FAST, "render", "--data", data, "--output", out / "prompts.jsonl"])
        arguments = root / f"scores{count}" / PREDICTIONS_FILE, "--data", data
        yield Command("score --data", f"{5 * count:,} lines", [*_MI_FAST, "score", *arguments])
        arguments = root / f"run{count}", root / f"scores{count}", "--output", out / "report.html"
        yield Command("report", "that run and evaluation", [*_MI_FAST, "report", *arguments])
        for analysis in ("attention", "probe"):
            arguments = "--data", data, "--output", out, "--max-rows-per-task", count // 10
            yield Command(analysis, f"{count // 10} rows", [*_MI_FAST, analysis, *sized, *arguments])
    tiny = workloads.model_folder(root, "tiny")
    yield Command("export", "OFA-tiny", [*_MI_FAST, "export", "--model", tiny, "--output", out])
    (photo,) = workloads.photos(root, 1)
    arguments = "--model", workloads.SMOLVLM, "--image-size", 512, "--image", photo, "--max-tokens", 8
    yield Command("predict", "one question to SmolVLM", [*_MI_FAST, "predict", *arguments, "--instruction", "Hi"])
    yield Command("doctor", "", [*_MI_FAST, "doctor"])


def time_command(arguments: Sequence[object], log: Path, standard_input: Path = _NO_INPUT) -> tuple[float, float]:
    """Seconds and peak megabytes. The kernel's own figure for a child would include this process's memory."""
    started = time.perf_counter()
    peak_kb = 0
    with (
        log.open("w") as file,
        standard_input.open() as source,
        subprocess.Popen(list(map(str, arguments)), cwd=ROOT, stdin=source, stdout=file, stderr=file) as child,
    ):
        while child.poll() is None:
            with suppress(OSError, IndexError):  # The child has just ended.
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak_kb = int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.005)
    if child.returncode:
        sys.exit(f"{' '.join(map(str, arguments))} failed:\n{log.read_text()}")
    return time.perf_counter() - started, peak_kb * 1024 / 1e6


def _median_run(command: Command, root: Path) -> tuple[float, float]:
    def run_afresh() -> tuple[float, float]:
        remove(root / "out")
        return time_command(command.arguments, root / "log", command.standard_input)

    results = [run_afresh()]
    first_seconds, _ = results[0]
    if first_seconds < _QUICK_S:
        results += [run_afresh() for _ in range(_QUICK_RUNS - 1)]
    return sorted(results)[len(results) // 2]


def measure_all(root: Path, only: Sequence[str] | None) -> Iterator[Row]:
    for command in commands(root):
        if only and command.name not in only:
            continue
        seconds, peak_mb = _median_run(command, root)
        figures = {"median_ms": 1e3 * seconds, "spread_ms": 0, "peak_mb": peak_mb}
        yield {"case": command.name, "side": command.input} | figures


def tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    names = list(dict.fromkeys(row["case"] for row in rows))
    cells = [
        [f"`{row['case']}`", row["side"], figure(row["median_ms"] / 1e3), figure(round(row["peak_mb"]))]
        for row in sorted(rows, key=lambda row: names.index(row["case"]))
    ]
    return [Table(("command", "input", "seconds", "peak MB"), cells)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", help="these commands; report needs train and evaluate")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
        Report("commands", tables).run(arguments, measure_all(Path(folder), arguments.only))


if __name__ == "__main__":
    main()
