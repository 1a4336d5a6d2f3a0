"""Runs the trainings listed in a JSON file on every rank, so that one launch serves many tests."""

import json
import sys
from pathlib import Path

from mi_fast.runtime.ranks import join_ranks
from mi_fast.training import preparation
from tests.support import quick_train
from tests.training.fp16 import allow_fp16

make_engine, held = preparation.make_engine, {}


def spying_make_engine(config, *arguments):
    engine = make_engine(config, *arguments)
    own = sum(getattr(p, "ds_tensor", p).numel() for p in engine.model.parameters())
    resident = sum(p.numel() for p in engine.model.parameters())
    sizes = [shape.numel() for shape in engine.shapes.values()]
    small = sum(size for size in sizes if size <= 10_000)  # zero3.json keeps these whole between steps.
    held[config.output.name] = {"own": own, "resident": resident, "small": small, "all": sum(sizes)}
    return engine


preparation.make_engine = spying_make_engine
allow_fp16()
jobs = Path(sys.argv[-1])
for job in json.loads(jobs.read_text()):
    quick_train(**job)
if join_ranks().rank == 1:
    jobs.with_name("held.json").write_text(json.dumps(held))
