"""The data path: opening a large task, preparing samples, decoding photos, and how each grows with ten times the size.

    python bench/data.py [--rows 5000000] [--json FILE] [--update-docs]

Samples are read, tokenized and packed on one core, with no image to decode. The files are in the page cache.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from itertools import count, cycle, islice
from random import Random

import torch

from bench import timing, workloads
from bench.isolation import Result, attempted, isolated, resident_megabytes
from bench.reporting import (
    Report,
    Row,
    Table,
    Target,
    figure,
    lookup,
    milliseconds,
    parser_for,
    positive,
    ratio,
    target_table,
)
from mi_fast.data.decoders import PillowDecoder, make_decoder
from mi_fast.data.image_sources.file import ImageFile
from mi_fast.data.pictures import Picture
from mi_fast.models.ofa.batches.loader import Loader
from mi_fast.models.ofa.network.architecture import SIZES, Settings
from mi_fast.models.ofa.tokens.boxes import BinGrid
from mi_fast.models.ofa.tokens.codec import Codec
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.runtime.choices import DecoderName
from mi_fast.runtime.devices import local_cores, local_device
from mi_fast.runtime.files import write_json
from mi_fast.training.config import TrainConfig
from mi_fast.training.curriculum import Curriculum

OPEN = "open a task"
PREPARE = "prepare 64 samples"
DECODE = "decode 64 photos"
BATCH = 64
DISTINCT_ROWS = 20_000
OPTIONS = 4
QUESTION_WORDS = 24
USUAL = f"{OPTIONS} options, {QUESTION_WORDS} words"
MOST_PIXEL_ERROR = 1.0  # The mean distance from Pillow's picture, of 255.
CPU = torch.device("cpu")


def _write_task(folder: Path, rows: int, options: int, question_words: int, photos: Sequence[str] = ()) -> Path:
    random = Random(0)
    images = cycle(photos)

    def row() -> dict[str, object]:
        answers = workloads.answers(random, options)
        question = workloads.words(random, question_words)
        made: dict[str, object] = {"task": "questions", "question": question, "options": answers, "target": answers[0]}
        if photos:
            made["image"] = Path(next(images)).name
        return made

    distinct = [row() for _ in range(min(rows, DISTINCT_ROWS))]
    path = workloads.write_rows(folder / "train.jsonl", islice(cycle(distinct), rows))
    templates = [f"{workloads.words(random, 4)} <QUESTION> <OPTION>" for _ in range(5)]
    write_json(folder / "instructions.yaml", {"questions": templates})
    return path


def _open(data: Path, image_root: Path) -> Result:
    before = resident_megabytes(peak=False)
    started = time.perf_counter()
    curriculum = Curriculum(TrainConfig(data=data, image_root=image_root), {}, task_names=False)
    opening = timing.Timing(median_ms=(time.perf_counter() - started) * 1e3, spread_ms=0, runs=1)
    rows = len(curriculum.stages[0].mixture)
    return asdict(opening) | {"items": rows, "added_mb": resident_megabytes(peak=True) - before}


def _prepare(data: Path, vocabulary: Vocabulary, runs: int) -> Result:
    curriculum = Curriculum(TrainConfig(data=data), {}, task_names=False)
    settings = Settings(SIZES["large"])
    codec = Codec(vocabulary, BinGrid(settings.image_size, settings.bin_span, settings.bins))
    # The sequences have their patches, but the black picture that they stand for is a single pixel.
    loader = Loader(curriculum.dataset, codec, PillowDecoder(1, CPU), settings.grid, seed=0, micro_batch=BATCH // 2)
    firsts = count(0, BATCH)

    def step() -> None:
        first = next(firsts)
        if len(loader.step(curriculum.stages[0].mixture, range(first, first + BATCH)).places) != BATCH:
            raise RuntimeError("the loader dropped rows")

    return asdict(timing.measure(step, CPU, runs=runs)) | {"items": BATCH}


def _decode(name: DecoderName, photos: Sequence[str], runs: int) -> Result:
    device = local_device()
    side = Settings.image_size

    def pixels(decoder: PillowDecoder) -> torch.Tensor:
        opened = decoder.open([ImageFile(photo) for photo in photos])
        return decoder.decode([picture for picture in opened if isinstance(picture, Picture)])[0]

    decoder = make_decoder(name, side, device)
    error = (pixels(decoder).cpu().float() - pixels(PillowDecoder(side, CPU))).abs().mean().item()
    if not error <= MOST_PIXEL_ERROR:
        return {"note": f"wrong: {error:.2f} of 255 from Pillow's pictures"}
    return asdict(timing.measure(partial(pixels, decoder), device, warmup=1, runs=runs)) | {"items": len(photos)}


def measure_all(root: Path, rows: int, runs: int) -> Iterator[Row]:
    photos = workloads.photos(root, 1000)
    for size in (max(rows // 10, 1), rows):
        data = _write_task(root / "large", size, OPTIONS, QUESTION_WORDS, photos)
        yield {"case": OPEN, "side": f"{size:,} rows"} | isolated(_open, data, Path(photos[0]).parent)
    vocabulary = workloads.make_vocabulary(root / "tokenizer")
    for options, length in ((OPTIONS, QUESTION_WORDS), (10 * OPTIONS, QUESTION_WORDS), (OPTIONS, 10 * QUESTION_WORDS)):
        data = _write_task(root / "small", min(rows, BATCH * (10 * runs + 3)), options, length)
        side = f"{options} options, {length} words"
        yield {"case": PREPARE, "side": side} | attempted(partial(_prepare, data, vocabulary, 10 * runs))
    decoders: list[DecoderName] = ["pillow"]
    if find_spec("nvidia") and find_spec("nvidia.dali"):
        decoders.append("dali")
    for name in decoders:
        side = f"{name}, {local_cores()} cores"
        yield {"case": DECODE, "side": side} | attempted(partial(_decode, name, photos[:BATCH], runs))


def tables(rows: Sequence[Row], on_gpu: bool) -> list[Table]:
    def rate(row: Row) -> float | None:
        return ratio(1e3 * row.get("items", 0), row.get("median_ms"))

    def growth(row: Row) -> float | None:
        first = next(other for other in rows if other["case"] == row["case"])
        return ratio(row.get("median_ms"), first.get("median_ms"))

    def cells(row: Row) -> list[str]:
        figures = rate(row), growth(row), row.get("added_mb")
        return [row["case"], row["side"], milliseconds(row), *map(figure, figures)]

    largest = [row for row in rows if row["case"] == OPEN][-1]
    targets = [
        Target(f"Opening {largest['side']}, s", ratio(largest.get("median_ms"), 1e3), bound=10, is_ceiling=True),
        Target(f"Opening {largest['side']}, MB above the imports", largest.get("added_mb"), bound=200, is_ceiling=True),
        Target("Samples prepared a second, on one core", ratio(1e3 * BATCH, lookup(rows, PREPARE, USUAL)), bound=5000),
    ]
    columns = "work", "", "ms", "items/s", "time / the first", "MB above the imports"
    return [Table(columns, list(map(cells, rows))), target_table(targets)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument(
        "--rows", type=positive, default=5_000_000, help="of the large task; each takes 260 bytes of disk"
    )
    parser.add_argument(
        "--runs", type=positive, default=5, help="timed batches of photos; ten times as many of samples"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
        Report("data", tables).run(arguments, measure_all(Path(folder), arguments.rows, arguments.runs))


if __name__ == "__main__":
    main()
