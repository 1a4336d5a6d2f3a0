"""Generated inputs for the benchmarks: weights, a tokenizer of OFA's size, JPEG photos, and rows of chosen lengths."""

import math
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from random import Random

import msgspec
import numpy as np
import torch
from PIL import Image

from bench.plain.evaluation import read_pixels
from mi_fast.models.ofa.checkpoints.bundle import Bundle
from mi_fast.models.ofa.checkpoints.folder import write_folder
from mi_fast.models.ofa.checkpoints.layouts import to_fairseq
from mi_fast.models.ofa.checkpoints.scratch import scratch_bundle
from mi_fast.models.ofa.network.architecture import SIZES, Settings
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from mi_fast.runtime.files import atomic, read_json, write_json

BART_TOKENS = 50_265
PHOTO_SIZE = 640, 480
DISTINCT_PHOTOS = 16
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
CALIBRATION_PHOTOS, CALIBRATION_SIDE = 8, 192
MOST_LISTED_OPTIONS = 4
WORDS = ["".join(letters) for letters in product("bdfgklmnprst", "aeiou", "bdfgklmnprst", "aeiou")]
"""Each is one token, so a text's length in tokens is known."""

# (mean, sigma of the logarithm, maximum) of real lengths in tokens: of prompts, then of targets.
MULTI_INSTRUCT = (42, 0.32, 202), (4.5, 0.5, 32)
NATURAL_INSTRUCTIONS = (92, 0.6, 378), (8.7, 0.6, 64)


def words(random: Random, count: int) -> str:
    return " ".join(random.choices(WORDS, k=count))


def make_vocabulary(folder: Path) -> Vocabulary:
    """Filler brings it to OFA's size, which sets the cost of the output layer."""
    folder.mkdir(parents=True, exist_ok=True)
    texts = [f" {word}" for word in WORDS] + ["[Options]: |||| [Options]:"]
    Vocabulary.train(texts, BART_TOKENS, 0, 2).write(folder)
    ids = read_json(folder / "vocab.json")
    write_json(folder / "vocab.json", ids | {f"w{index}": index for index in range(len(ids), BART_TOKENS)})
    return Vocabulary.read(folder, Settings.codes, Settings.bins)


@contextmanager
def work_folder(cache: Path | None) -> Iterator[Path]:
    """Where the inputs are made: a temporary folder, or a lasting one that belongs to this version of them."""
    if cache is None:
        with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
            yield Path(folder)
        return
    folder_in_cache = cache.absolute() / f"inputs-{fingerprint(__file__)}"
    folder_in_cache.mkdir(parents=True, exist_ok=True)
    yield folder_in_cache


def fingerprint(*sources: str | Path) -> str:
    """Of source files, to name what they make: a change to one of them must not find its old result."""
    return f"{zlib.crc32(b''.join(Path(source).read_bytes() for source in sources)):08x}"


def calibrate(bundle: Bundle, photo_paths: Sequence[str], side: int) -> None:
    """Sets BatchNorm's statistics to those of the photos. Without that, a deep ResNet's features overflow."""
    pixels = torch.from_numpy(np.stack([read_pixels(path, side) for path in photo_paths]))
    model = bundle.build()
    model.resnet.calibrate(pixels)
    calibrated = to_fairseq(model.state_dict(), bundle.vocabulary.size)
    bundle.weights.update({name: tensor for name, tensor in calibrated.items() if ".running_" in name})


def model_folder(root: Path, size: str) -> Path:
    """Random weights, written on the first call. None is left at 0 or 1, where a fault could hide."""
    folder = root / size
    if folder.exists():
        return folder
    bundle = scratch_bundle(Settings(SIZES[size]), make_vocabulary(root / "tokenizer"), seed=0)
    generator = torch.Generator().manual_seed(0)
    for name, weight in bundle.weights.items():
        if weight.ndim == 1 or "rel_pos_table" in name:
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
    # With gains of one sign, the tied embedding would answer every token with itself, whatever the prompt.
    bundle.weights["decoder.layer_norm.weight"][::2] *= -1
    calibrate(bundle, photos(root, CALIBRATION_PHOTOS), CALIBRATION_SIDE)
    with atomic(folder) as partial:
        write_folder(bundle, partial)
    return folder


def noise_pixels(random: np.random.Generator) -> np.ndarray:
    """Noise at every scale, which compresses about as well as a COCO photo. Floats from 0 to 255."""
    width, height = PHOTO_SIZE
    pixels = np.zeros((height, width, 3), np.float32)
    for cell, weight in ((80, 0.5), (16, 0.25), (4, 0.15), (1, 0.1)):
        noise = Image.fromarray(random.integers(256, size=(height // cell, width // cell, 3), dtype=np.uint8))
        pixels += weight * np.asarray(noise.resize(PHOTO_SIZE, Image.Resampling.BILINEAR))
    return pixels


def _write_photo(path: Path, seed: int) -> None:
    random = np.random.default_rng(seed)
    tint = random.uniform(-60, 60, size=3)  # So that photos differ as a whole, and not only patch by patch.
    pixels = (noise_pixels(random) + tint).clip(0, 255).astype(np.uint8)
    with atomic(path) as partial:
        Image.fromarray(pixels).save(partial, "JPEG", quality=95)


def photos(root: Path, count: int, distinct: int = DISTINCT_PHOTOS) -> list[str]:
    """Paths of JPEG files. After the `distinct` first ones, their contents repeat."""
    paths = [root / "photos" / f"{index}.jpg" for index in range(count)]
    (root / "photos").mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(paths):
        if path.exists():
            continue
        if index < distinct:
            _write_photo(path, seed=index)
        else:
            path.hardlink_to(paths[index % distinct])
    return [str(path.absolute()) for path in paths]


def write_rows(path: Path, rows: Iterable[Mapping[str, object]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
    return path


def _real_length(random: Random, mean: float, sigma: float, most: int) -> int:
    return min(max(round(random.lognormvariate(math.log(mean) - sigma**2 / 2, sigma)), 2), most)


def training_rows(root: Path, lengths: str, count: int) -> Path:
    """`lengths` is PROMPTxTARGET in tokens, or "ragged": real lengths, and no image in every other row."""
    random, rows = Random(0), []
    for index, photo in enumerate(photos(root, count)):
        is_text = lengths == "ragged" and index % 2 == 1
        if lengths == "ragged":
            prompt, target = (
                _real_length(random, *law) for law in (NATURAL_INSTRUCTIONS if is_text else MULTI_INSTRUCT)
            )
        else:
            prompt, target = map(int, lengths.split("x"))
        row = {"instruction": "<TEXT>", "text": words(random, prompt - 2), "target": words(random, target - 1)}
        rows.append(row if is_text else row | {"image": photo})
    return write_rows(root / f"{lengths}-{count}.jsonl", rows)


def question_rows(root: Path, count: int, options: int, instructions: int = 5) -> list[dict[str, object]]:
    """Each on a photo of its own, with prompts of about 42 tokens, which list the options if they are few."""
    random = Random(0)
    listed = " <OPTION>" if 0 < options <= MOST_LISTED_OPTIONS else ""
    templates = [f"{words(random, 8 + index)} <QUESTION>{listed}" for index in range(instructions)]
    rows: list[dict[str, object]] = []
    for photo in photos(root, count):
        question = words(random, random.randint(10, 14) if listed else random.randint(26, 32))
        choices = answers(random, options)
        rows.append({"task": "questions", "instruction": templates, "image": photo, "question": question})
        rows[-1] |= {"options": choices, "target": choices[0]} if options else {"target": words(random, 2)}
    return rows


def answers(random: Random, count: int) -> list[str]:
    """Distinct, and of one to three words; half have one. First words are drawn evenly, so few prefixes are shared."""
    made: dict[str, None] = {}
    while len(made) < count:
        made[words(random, (1, 2, 1, 3)[len(made) % 4] if len(made) < len(WORDS) else 3)] = None
    return list(made)
