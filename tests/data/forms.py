"""What the tests of the forms of data share."""

import io

import numpy as np
from PIL import Image

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import open_dataset
from mi_fast.data.row_settings import RowSettings, parse_columns
from mi_fast.data.splits import files_for


def photo(seed, side=96, kind="JPEG"):
    """Noise with a flat half, so that a compressor finds both literals and copies."""
    pixels = np.random.default_rng(seed).integers(256, size=(side, side, 3), dtype=np.uint8)
    pixels[: side // 2] = seed % 256
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, kind, quality=95)
    return encoded.getvalue()


def opened(path, columns=None, instruction="What is this?", split="train", **keys):
    settings = RowSettings(columns=parse_columns(columns), instruction=instruction)
    return open_dataset(path, files_for(path, [split]), settings=settings, built_ins=BUILT_INS, **keys)


def pictures_in(dataset):
    return [row.image.read() if row.image else None for row in dataset]
