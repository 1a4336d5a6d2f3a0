"""The plan's limits and its running of jobs. tests/rehearsal runs the jobs themselves."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from bench import decode_cases, gpu_plan, train_cases
from bench.gpu_parts import DEFAULT_PLAN, PART_LIMIT_S, Job, Parts
from bench.reporting import ROOT


def test_the_default_plan_fits_twenty_minutes_in_parts_of_under_nine(tmp_path):
    for name in ("train-a.json", "decode-a.json"):
        (tmp_path / name).touch()
    parts = Parts(tmp_path, tmp_path)
    plan = parts.default() | {"report": parts.report()}
    seconds = [sum(job.seconds for job in jobs) for jobs in plan.values()]
    assert tuple(plan) == DEFAULT_PLAN
    assert sum(seconds) <= 20 * 60
    assert max(seconds) <= PART_LIMIT_S < 9 * 60


def test_every_grid_is_a_part():
    further = Parts(Path(), Path()).further()
    for script, grids in (("train", train_cases.GPU_GRIDS), ("decode", decode_cases.GPU_GRIDS)):
        for grid in grids:
            (job,) = further[f"{script}-{grid}"]
            assert job.arguments[:3] == [f"bench/{script}.py", "--grid", grid]


def test_a_job_that_hangs_or_fails_keeps_its_output_and_spares_the_others(tmp_path):
    # The child holds the log's pipe, so the plan would not go on if it survived.
    hanging = "import os, time; print('a row'); os.fork(); time.sleep(600)"
    first = [Job("hangs", 3, ["-c", hanging]), Job("fails", 60, ["-c", "1 / 0"])]
    assert gpu_plan.run_parts([first, [Job("works", 60, ["-c", "print('done')"])]], tmp_path) == 2
    outcomes = [line.partition(" after ")[0] for line in (tmp_path / "summary.txt").read_text().splitlines()]
    assert outcomes == ["hangs: ran out of time", "fails: failed with exit status 1", "works: ok"]
    assert (tmp_path / "hangs.log").read_text() == "a row\n"
    assert "ZeroDivisionError" in (tmp_path / "fails.log").read_text()


def test_unused_time_goes_to_later_jobs_within_their_part(tmp_path, monkeypatch):
    allowed = {}

    def at_once(job, seconds, folder):
        allowed[job.name] = seconds
        return "ok"

    monkeypatch.setattr(gpu_plan, "run_job", at_once)
    gpu_plan.run_parts([[Job("a", 300, [])], [Job("b", 200, []), Job("c", 100, [])]], tmp_path)
    assert allowed == pytest.approx({"a": 300, "b": PART_LIMIT_S - 100, "c": PART_LIMIT_S}, abs=5)


def test_the_script_refuses_to_run_without_a_gpu(tmp_path):
    environment = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([ROOT / "bench/gpu.sh", tmp_path], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "finds no CUDA device" in done.stderr
