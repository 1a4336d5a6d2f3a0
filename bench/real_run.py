"""A real `mi-fast train` with default settings, from the files on disk to the exported model. Its loss must fall.

python bench/real_run.py [--size SIZE] [--steps N] [--cache FOLDER] [--json FILE]
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
import subprocess
import tempfile
import time

from bench import timing, workloads
from bench.reporting import ROOT, add_cache, positive
from mi_fast.models.ofa.network.architecture import SIZES
from mi_fast.training.metrics_log import read_metrics

_ROWS = 2000
_LEARNING_RATE = 1e-4
# The targets use a sixteenth of the vocabulary, and learning only that is worth over two nats.
_LEAST_FALL = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=SIZES, default="large")
    parser.add_argument("--steps", type=positive, default=100)
    parser.add_argument("--json", type=Path, help="write the logged steps to this file")
    parser.add_argument("--unchecked", action="store_true", help="do not judge the loss, to try the script itself")
    add_cache(parser)
    arguments = parser.parse_args()

    with workloads.work_folder(arguments.cache) as root, tempfile.TemporaryDirectory(dir=root) as run:
        keys = {
            "model": workloads.model_folder(root, arguments.size),
            "data": workloads.training_rows(root, "ragged", _ROWS),
            "output": run,
            "steps": arguments.steps,
            "lr": _LEARNING_RATE,
        }
        command = [sys.executable, "-m", "mi_fast", "train", *(f"{key}={value}" for key, value in keys.items())]
        started = time.monotonic()
        status = subprocess.run(command, cwd=ROOT, check=False).returncode
        seconds = time.monotonic() - started
        logged = read_metrics(Path(run))
    if arguments.json:
        timing.save(arguments.json, timing.default_device(), logged)
    if status:
        sys.exit(status)

    first, last = logged[0]["loss"], logged[-1]["loss"]
    print(f"{arguments.steps} steps in {seconds:.0f} s with start-up; the loss went from {first} to {last}")
    if arguments.unchecked:
        return
    if None in (first, last) or first - last < _LEAST_FALL:
        sys.exit(f"the loss fell by less than {_LEAST_FALL}")


if __name__ == "__main__":
    main()
