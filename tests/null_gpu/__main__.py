"""Runs a command on the null GPU."""

import argparse
import os
import sys

from tests.null_gpu.cards import CARDS
from tests.null_gpu.environment import null_gpu_environment
from tests.null_gpu.library import missing_requirement

parser = argparse.ArgumentParser(prog="python -m tests.null_gpu", description=__doc__)
parser.add_argument("--card", choices=CARDS, default="h100")
parser.add_argument("--gpus", type=int, choices=range(1, 9), default=1)
parser.add_argument("--memory-gib", type=float, help="in place of the card's own")
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()
if not options.command:
    parser.error("give a command")
if reason := missing_requirement():
    sys.exit(reason)
environment = null_gpu_environment(os.environ, options.card, options.gpus, options.memory_gib)
os.execvpe(options.command[0], options.command, environment)
