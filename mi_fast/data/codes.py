"""Image files to VQ-GAN codes and back."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mi_fast.data.formats import records
from mi_fast.data.pictures import open_picture, square_pixels
from mi_fast.runtime.console import progress
from mi_fast.runtime.devices import local_device
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.files import atomic
from mi_fast.tokens.vqgan import VQGAN

_REMEMBERED_FILES = 1 << 14
_MAX_GRID = 256


class ImageCoder:
    """Pictures are resized to give `grid` x `grid` codes."""

    def __init__(self, vqgan: VQGAN, grid: int, device: torch.device) -> None:
        self.vqgan, self.grid, self.device = vqgan.to(device), grid, device
        self.encode = lru_cache(_REMEMBERED_FILES)(self._encode)

    def _encode(self, path: str) -> np.ndarray:
        # One file at a time and in fp32, so that a picture's codes never depend on the others in a batch.
        pixels = torch.tensor(square_pixels(open_picture(path), self.grid * self.vqgan.code_px), device=self.device)
        return self.vqgan.encode(pixels.permute(2, 0, 1)[None] / 127.5 - 1).flatten().cpu().numpy()

    def write_picture(self, codes: np.ndarray, path: Path) -> None:
        image = self.vqgan.decode(torch.tensor(codes, device=self.device).view(1, self.grid, self.grid))[0]
        pixels = ((image.clamp(-1, 1) + 1) * 127.5).round().byte().permute(1, 2, 0).cpu().numpy()
        with atomic(path) as partial:
            Image.fromarray(pixels).save(partial, "PNG")


def encode_files(checkpoint: Path, images: Sequence[Path], output: Path, size: int) -> None:
    vqgan = VQGAN.read(checkpoint)
    if size % vqgan.code_px:
        raise UserError(f"--size {size} is not a multiple of the {vqgan.code_px} pixels that a code stands for")
    if output.exists() and any(output.samefile(path) for path in (checkpoint, *images) if path.exists()):
        raise UserError(f"{output}: is also an input; name another file")
    coder = ImageCoder(vqgan, size // vqgan.code_px, local_device())
    with atomic(output) as partial, partial.open("w") as file, progress("Encoding", len(images)) as advance:
        for image in map(str, images):
            print(
                json.dumps({"image": image, "codes": coder.encode(image).reshape(coder.grid, -1).tolist()}), file=file
            )
            advance()


def decode_file(checkpoint: Path, codes: Path, output: Path) -> None:
    vqgan = VQGAN.read(checkpoint)
    for number, record in records(codes):
        try:
            grid = np.array(record.get("codes"))
        except ValueError:
            grid = np.array(None)
        is_square = grid.ndim == 2 and grid.dtype.kind == "i" and grid.shape[0] == grid.shape[1] <= _MAX_GRID
        if not is_square or not 0 <= grid.min() <= grid.max() < vqgan.codes:
            raise UserError(
                f"{codes}:{number}: codes is a square list of lists of whole numbers below {vqgan.codes}, "
                f"at most {_MAX_GRID} a side"
            )
        ImageCoder(vqgan, len(grid), local_device()).write_picture(grid, output / f"{number}.png")
