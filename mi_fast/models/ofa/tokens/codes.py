"""Image files to VQ-GAN codes and back."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mi_fast.data.drawings import write_drawing
from mi_fast.data.formats import records
from mi_fast.data.image_sources import find_image
from mi_fast.data.pictures import open_picture, square_pixels
from mi_fast.models.ofa.tokens.vqgan import VQGAN
from mi_fast.runtime.console import progress
from mi_fast.runtime.devices import local_device
from mi_fast.runtime.errors import UserError, located
from mi_fast.runtime.files import write_lines
from mi_fast.runtime.outputs import Guard, ResultLines
from mi_fast.schema.rows import Record

_REMEMBERED_FILES = 1 << 14
_MAX_GRID = 256
_MID_GREY = 127.5  # The VQ-GAN sees 0 to 255 as -1 to 1.


class ImageCoder:
    """Pictures are resized to give `grid` x `grid` codes."""

    def __init__(self, vqgan: VQGAN, grid: int, device: torch.device) -> None:
        self.vqgan = vqgan.to(device)
        self.grid = grid
        self.device = device
        self.encode = lru_cache(_REMEMBERED_FILES)(self._encode)

    def _encode(self, path: str) -> np.ndarray:
        # One file at a time and in fp32, so that a picture's codes never depend on the others in a batch.
        picture = open_picture(find_image(path))
        pixels = torch.tensor(square_pixels(picture, side=self.grid * self.vqgan.code_px), device=self.device)
        images = pixels.permute(2, 0, 1)[None] / _MID_GREY - 1
        return self.vqgan.encode(images).flatten().cpu().numpy()

    def draw(self, codes: np.ndarray) -> Image.Image:
        grid = torch.tensor(codes, device=self.device).view(1, self.grid, self.grid)
        image = self.vqgan.decode(grid)[0].clamp(-1, 1)
        pixels = ((image + 1) * _MID_GREY).round().byte()
        return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())


def encode_files(checkpoint: Path, images: Sequence[Path], output: Path, size: int, *, overwrite: bool) -> None:
    vqgan = VQGAN.read(checkpoint)
    if size % vqgan.code_px:
        raise UserError(f"--size {size} is not a multiple of the {vqgan.code_px} pixels that a code stands for")
    guard = Guard([checkpoint, *images], overwrite=overwrite)
    results = ResultLines(output, len(images), guard, keys={"image", "codes"})
    coder = ImageCoder(vqgan, size // vqgan.code_px, local_device())

    def lines() -> Iterator[bytes]:
        with progress("Encoding", len(images)) as advance:
            for index, image in enumerate(map(str, images)):
                grid = coder.encode(image).reshape(coder.grid, -1)
                line = json.dumps({"image": image, "codes": grid.tolist()})
                results.check(index, line.encode())
                yield f"{line}\n".encode()
                advance()

    write_lines(output, lines())


def _is_grid(codes: np.ndarray, code_count: int) -> bool:
    if codes.ndim != 2 or codes.dtype.kind != "i":
        return False
    rows, columns = codes.shape
    return rows == columns <= _MAX_GRID and 0 <= codes.min() <= codes.max() < code_count


def _grid_of(record: Record, code_count: int) -> np.ndarray:
    with suppress(ValueError):  # Raised for lists of unequal length.
        codes = np.array(record.get("codes"))
        if _is_grid(codes, code_count):
            return codes
    raise UserError(f"codes is a square list of lists of whole numbers below {code_count}, at most {_MAX_GRID} a side")


def decode_file(checkpoint: Path, codes: Path, output: Path, *, overwrite: bool) -> None:
    vqgan = VQGAN.read(checkpoint)
    guard = Guard([checkpoint, codes], overwrite=overwrite)
    for number, record in records(codes):
        with located(f"{codes}:{number}"):
            grid = _grid_of(record, vqgan.codes)
        coder = ImageCoder(vqgan, len(grid), local_device())
        write_drawing(coder.draw(grid), output / f"{number}.png", guard)
