"""Checks and measures the GPU path. Logs, JSON, plots and summary.txt go into FOLDER.

    bench/gpu.sh FOLDER [PART ...]

With no part, it runs the default plan, which ends within 20 minutes:

    proof        every kernel against its reference, then a real training run of OFA-large
    training     a step at batch 32 and at 8 against tuned stock, and attention against FlexAttention
    inference    one row's latency, and evaluation against the compiled loop
    ragged       a step on ragged rows against tuned stock
    report       joins the results in FOLDER, and judges the targets

`all` runs the GPU tests and every benchmark in full instead, and each of those is a part by itself.

A part ends within 9 minutes. Each of its jobs runs in a process of its own, and saves after each row. A job that fails
or runs out of time loses only the row that it was measuring, and time that a job does not use goes to the next.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO

import torch

from bench import workloads
from bench.gpu_parts import DEFAULT_PLAN, PART_LIMIT_S, Job, Parts
from bench.reporting import ROOT
from mi_fast.models.ofa.network.architecture import SIZES

SUMMARY_FILE = "summary.txt"
_OK = "ok"


def _copy_lines(output: IO[str], log: Path) -> None:
    with log.open("w", buffering=1) as file:
        for line in output:
            file.write(line)
            print(line, end="", flush=True)


def run_job(job: Job, seconds: float, folder: Path) -> str:
    """Returns how it ended."""
    process = subprocess.Popen(
        [sys.executable, "-u", *job.arguments],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="backslashreplace",
        process_group=0,
    )
    copier = threading.Thread(target=_copy_lines, args=(process.stdout, folder / f"{job.name}.log"))
    copier.start()
    try:
        status = process.wait(seconds)
        return f"failed with exit status {status}" if status else _OK
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        with suppress(ProcessLookupError):  # The whole group, or a child would keep the GPU's memory from the next job.
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        copier.join()


def run_parts(parts: Iterable[Sequence[Job]], folder: Path, patience: float = 1) -> int:
    """Returns how many jobs did not end well. `patience` multiplies every limit."""
    failures = 0
    job_deadline = time.monotonic()
    for jobs in parts:
        part_deadline = time.monotonic() + patience * PART_LIMIT_S
        for number, job in enumerate(jobs):
            started = time.monotonic()
            job_deadline += patience * job.seconds
            kept_for_later_jobs = patience * sum(later.seconds for later in jobs[number + 1 :])
            deadline = min(job_deadline, part_deadline - kept_for_later_jobs)
            outcome = run_job(job, deadline - started, folder)
            if outcome != _OK:
                failures += 1
            with (folder / SUMMARY_FILE).open("a") as summary:
                print(f"{job.name}: {outcome} after {time.monotonic() - started:.0f} s", file=summary)
    return failures


def _parse() -> argparse.Namespace:
    further = list(Parts(Path(), Path()).further())
    parser = argparse.ArgumentParser(
        prog="bench/gpu.sh", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"those above, or: all {' '.join(further)}")
    parser.add_argument("--cache", type=Path, help="keep the generated model and photos here, for later runs")
    parser.add_argument("--size", choices=SIZES, default="large", help="the default plan's model, for a smaller card")
    parser.add_argument("--unchecked", action="store_true", help="compare no values, to try the plan itself")
    parser.add_argument(
        "--patience",
        type=float,
        default=float(os.environ.get("PART_LIMIT_S", PART_LIMIT_S)) / PART_LIMIT_S,
        help="multiply every time limit by this (default: 1, or what makes a part's limit $PART_LIMIT_S)",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*DEFAULT_PLAN, "all", *further}:
        parser.error(f"there is no part {unknown.pop()}; the parts are {' '.join([*DEFAULT_PLAN, 'all', *further])}")
    names = arguments.parts or DEFAULT_PLAN
    arguments.parts = []
    for name in names:
        arguments.parts += [*further, "report"] if name == "all" else [name]
    return arguments


def main() -> None:
    arguments = _parse()
    # Counting the devices takes no memory on them.
    if arguments.parts != ["report"] and not torch.cuda.device_count():
        sys.exit(f"{sys.executable} finds no CUDA device")
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SUMMARY_FILE).touch()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that the running job is ended too.

    with workloads.work_folder(arguments.cache) as inputs:
        parts = Parts(folder, inputs, size=arguments.size, unchecked=arguments.unchecked)
        measuring = parts.default() | parts.further()
        chosen = (parts.report() if name == "report" else measuring[name] for name in arguments.parts)
        failures = run_parts(chosen, folder, arguments.patience)
    print((folder / SUMMARY_FILE).read_text(), end="")
    sys.exit(int(failures > 0))


if __name__ == "__main__":
    main()
