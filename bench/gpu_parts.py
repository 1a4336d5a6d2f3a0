"""What bench/gpu.sh runs: parts, each of a few jobs, with the seconds that each job is allowed."""

from pathlib import Path
from typing import NamedTuple

from bench import decode_cases, train_cases
from bench.decode_cases import COMPILED, EAGER
from bench.train_cases import STOCK

PART_LIMIT_S = 530  # With the time to start and to stop, under nine minutes.
DEFAULT_PLAN = "proof", "training", "inference", "ragged", "report"


class Job(NamedTuple):
    name: str  # Of its log and its results.
    seconds: int
    arguments: list[str]  # For Python, in the repository's root.


class Parts:
    """`size` takes the place of "large" in the default plan. `unchecked` times without comparing values."""

    def __init__(self, folder: Path, inputs: Path, *, size: str = "large", unchecked: bool = False) -> None:
        self._folder = folder
        self._size = size
        self._shared = ["--cache", str(inputs)]
        if unchecked:
            self._shared.append("--unchecked")

    def _script(self, script: str, name: str, seconds: int, *arguments: str) -> Job:
        return Job(name, seconds, [f"bench/{script}.py", *arguments, "--json", str(self._folder / f"{name}.json")])

    def _case(self, script: str, name: str, case: str, *, seconds: int, skip: list[str]) -> Job:
        selection = "--case", case.replace("large/", f"{self._size}/"), "--skip", *skip
        return self._script(script, f"{script}-{name}", seconds, *selection, *self._shared)

    def default(self) -> dict[str, list[Job]]:
        """Twenty minutes, the most valuable first. Only the baseline that a headline target names is timed."""
        (evaluation,) = decode_cases.GPU_GRIDS["evaluation"]
        latency = decode_cases.GPU_GRIDS["latency"][0]
        return {
            "proof": [
                Job("doctor", 90, ["-m", "mi_fast", "doctor"]),
                self._script("real_run", "real-run", 170, "--size", self._size, *self._shared),
            ],
            "training": [
                self._case("train", "headline-32", train_cases.BATCH_32, seconds=250, skip=[STOCK]),
                self._script("attention", "attention-headline", 60, "--quick"),
                self._case("train", "headline-8", train_cases.BATCH_8, seconds=180, skip=[STOCK]),
            ],
            "inference": [
                self._case("decode", "headline-latency", latency, seconds=60, skip=[EAGER, COMPILED]),
                self._case("decode", "headline-evaluation", evaluation, seconds=170, skip=[EAGER]),
            ],
            "ragged": [self._case("train", "headline-ragged", train_cases.RAGGED, seconds=180, skip=[STOCK])],
        }

    def further(self) -> dict[str, list[Job]]:
        """The GPU tests and every benchmark in full, one job a part."""
        limit = PART_LIMIT_S
        tests = ["-m", "pytest", "-m", "gpu", "-v", "--junitxml", str(self._folder / "tests.xml")]
        jobs = [
            Job("tests", limit, tests),
            self._script("attention", "attention", limit),
            self._script("ops", "ops", limit),
        ]
        for script, grids in (("train", train_cases.GPU_GRIDS), ("decode", decode_cases.GPU_GRIDS)):
            jobs += [self._script(script, f"{script}-{grid}", limit, "--grid", grid, *self._shared) for grid in grids]
        jobs += [
            self._script("train", "profile", limit, "--case", train_cases.WARM_START, "--profile", *self._shared),
            self._script("train", "fp8", limit, "--fp8-curve"),
            self._script("data", "data", limit),
        ]
        return {job.name: [job] for job in jobs}

    def report(self) -> list[Job]:
        """Joins the results that the folder holds by now, the newest last, and judges the targets."""

        def results(pattern: str) -> list[str]:
            return [str(path) for path in sorted(self._folder.glob(pattern), key=lambda path: path.stat().st_mtime)]

        jobs = []
        if training := results("train-*.json"):
            attention = [f"--attention={path}" for path in results("attention*.json")[-1:]]
            jobs.append(Job("report-train", 20, ["bench/train.py", *attention, "--load", *training]))
        if decoding := results("decode-*.json"):
            jobs.append(Job("report-decode", 20, ["bench/decode.py", "--load", *decoding]))
        return jobs
