"""Each form of data at a usual size and ten times that: `check`, training's start-up, and a shuffled epoch.

    python bench/forms.py [--photos 200 2000] [--form NAME...] [--skip check] [--json FILE] [--update-docs]
    python bench/forms.py --photos 32000 --form "Parquet by datasets" --skip check      # 5 GB

Start-up opens and fingerprints the data: first with an empty cache, then again. An epoch parses each row and fetches
its picture's bytes in training's order; decoding costs the same in every form, and is left out. The files are in the
page cache. `datasets` loads its own Parquet, which it first copies to Arrow files, and reads that in the same way.
Memory is the peak above the imports.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import io
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import numpy as np

from bench import workloads
from bench.form_files import FORMS, HUGGING_FACE, INSTRUCTION, LOOSE, Photos
from bench.isolation import Result, isolated, resident_megabytes
from bench.reporting import Report, Row, Table, figure, lookup, parser_for, positive, ratio
from mi_fast.cli.main import main as run_command
from mi_fast.data.file_stamps import SETTLING_NS
from mi_fast.training.config import TrainConfig
from mi_fast.training.curriculum import Curriculum
from mi_fast.training.identity import data_fingerprints

IMPORT, CHECK, FIRST_START, LATER_START, EPOCH = STEPS = "import", "check", "first start", "later start", "epoch"
RIVAL = "`datasets` itself"
EPOCHS = 3  # The quickest counts.
SECONDS_AN_EPOCH = 5  # A slower one is cut short, and its rate stands for the whole.
PHOTOS_COMPARED = 20


def _measured(work: Callable[[], object]) -> Result:
    before = resident_megabytes(peak=False)
    started, cpu_started = time.perf_counter(), time.process_time()
    work()
    return {
        "median_ms": (time.perf_counter() - started) * 1e3,
        "spread_ms": 0,
        "cpu_ms": (time.process_time() - cpu_started) * 1e3,
        "added_mb": resident_megabytes(peak=True) - before,
    }


def _command(cache: Path, arguments: Sequence[str]) -> Result:
    os.environ["XDG_CACHE_HOME"] = str(cache)

    def run() -> None:
        shown = io.StringIO()
        try:
            with redirect_stdout(shown), redirect_stderr(shown):
                run_command(list(arguments))
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(shown.getvalue()[-300:]) from None

    return _measured(run)


def _started(cache: Path, data: Path) -> Curriculum:
    os.environ["XDG_CACHE_HOME"] = str(cache)
    curriculum = Curriculum(TrainConfig(data=data, instruction=INSTRUCTION), {}, task_names=False)
    data_fingerprints(curriculum)
    return curriculum


def _start(cache: Path, data: Path) -> Result:
    return _measured(lambda: _started(cache, data))


def _epochs(read: Callable[[int], bytes], order: Sequence[int], photos: Photos) -> Result:
    """The times are of a whole epoch."""
    for index in order[:PHOTOS_COMPARED]:
        data = read(index)
        assert data == photos.data(int(data[6:14])), "a picture's bytes are wrong"

    def epoch() -> Result:
        done = 0

        def read_all() -> None:
            nonlocal done
            deadline = time.perf_counter() + SECONDS_AN_EPOCH
            while done < len(order) and time.perf_counter() < deadline:
                read(order[done])
                done += 1

        result = _measured(read_all)
        return result | {key: result[key] * len(order) / done for key in ("median_ms", "cpu_ms")} | {"done": done}

    results = [epoch()]
    while len(results) < EPOCHS and results[0]["done"] == len(order):
        results.append(epoch())
    return min(results, key=lambda result: result["median_ms"]) | {"items": len(order)}


def _epoch(cache: Path, data: Path, photos: Photos) -> Result:
    before = resident_megabytes(peak=False)
    curriculum = _started(cache, data)
    mixture = curriculum.stages[0].mixture

    def read(index: int) -> bytes:
        image = curriculum.dataset[index].image
        assert image is not None
        return image.read()

    result = _epochs(read, [mixture.row(position) for position in range(len(mixture))], photos)
    return result | {"added_mb": resident_megabytes(peak=True) - before}


def _loaded_by_rival(cache: Path, data: Path) -> Any:
    import datasets

    datasets.disable_progress_bars()
    loaded = datasets.Dataset.from_parquet(sorted(map(str, data.glob("*.parquet"))), cache_dir=str(cache))
    return loaded.cast_column("image", datasets.Image(decode=False))


def _rival_start(cache: Path, data: Path) -> Result:
    import datasets  # noqa: F401 (our imports are not timed either)

    return _measured(lambda: _loaded_by_rival(cache, data))


def _rival_epoch(cache: Path, data: Path, photos: Photos) -> Result:
    import datasets  # noqa: F401

    before = resident_megabytes(peak=False)
    loaded = _loaded_by_rival(cache, data)
    order = np.random.default_rng(0).permutation(len(loaded)).tolist()
    result = _epochs(lambda index: loaded[index]["image"]["bytes"], order, photos)
    return result | {"added_mb": resident_megabytes(peak=True) - before}


def _write(name: str, folder: Path, photos: Photos) -> Result:
    folder.mkdir()
    FORMS[name].write(folder, photos)
    return {"data_mb": sum(path.stat().st_size for path in folder.rglob("*")) / 1e6}


def _measure_form(name: str, root: Path, photos: Photos, skipped: Sequence[str]) -> Iterator[tuple[str, str, Result]]:
    """Yields the form, the step and its result. Each step has a process of its own."""
    data = root / "source"
    written = isolated(_write, name, data, photos)
    settled_at = time.monotonic() + SETTLING_NS / 1e9  # Nothing is cached of a file that has only just been written.
    if importing := FORMS[name].importing:
        arguments = [word.format(data) for word in importing]
        data = root / "rows"
        yield name, IMPORT, isolated(_command, root / "import-cache", [*arguments, "--output", str(data)])
    if CHECK not in skipped:
        yield name, CHECK, isolated(_command, root / "check-cache", ["check", str(data), "--instruction", INSTRUCTION])
    time.sleep(max(settled_at - time.monotonic(), 0))

    sides = {name: (_start, _epoch)}
    if name == HUGGING_FACE and "datasets" not in skipped:
        sides[RIVAL] = _rival_start, _rival_epoch
    for side, (start, epoch) in sides.items():
        yield side, FIRST_START, written | isolated(start, root / "cache", data)
        yield side, LATER_START, isolated(start, root / "cache", data)
        yield side, EPOCH, isolated(epoch, root / "cache", data, photos)


def measure_all(names: Sequence[str], counts: Sequence[int], skipped: Sequence[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
        originals = [Path(path).read_bytes() for path in workloads.photos(Path(folder), workloads.DISTINCT_PHOTOS)]
    for count in counts:
        for name in names:
            with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
                for form, step, result in _measure_form(name, Path(folder), Photos(originals, count), skipped):
                    yield {"case": f"{form}, {count:,}", "side": step, "form": form, "photos": count} | result


def tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    def rate(case: str) -> float | None:
        return ratio(lookup(rows, case, EPOCH, "items"), ratio(lookup(rows, case, EPOCH), 1e3))

    cases = {row["case"]: row for row in rows}
    times = []
    memory = []
    for case, row in cases.items():
        heading = [row["form"], figure(row["photos"]), figure(lookup(rows, case, FIRST_START, "data_mb"))]
        seconds = [ratio(lookup(rows, case, step), 1e3) for step in STEPS]
        against_loose = ratio(rate(case), rate(f"{LOOSE}, {row['photos']:,}"))
        times.append([*heading, *map(figure, (*seconds, rate(case), against_loose))])
        memory.append([*heading, *(figure(lookup(rows, case, step, "added_mb")) for step in STEPS)])
    heading = ["form", "photos", "MB on disk"]
    return [
        Table([*heading, *(f"{step}, s" for step in STEPS), "rows/s", "rate / loose files"], times),
        Table([*heading, *(f"{step}, MB" for step in STEPS)], memory),
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--photos", type=positive, nargs="+", default=[200, 2000], help="the sizes of the set")
    parser.add_argument("--form", nargs="+", choices=list(FORMS), default=list(FORMS), help="default: all")
    parser.add_argument("--skip", nargs="+", choices=[CHECK, "datasets"], default=[], help="leave these out")
    arguments = parser.parse_args()
    Report("forms", tables).run(arguments, measure_all(arguments.form, arguments.photos, arguments.skip))


if __name__ == "__main__":
    main()
