"""Decodes and resizes a batch of pictures, with DALI or Pillow."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from mi_fast.data.pictures import TURNS, ImageError, Picture, open_picture, square_pixels
from mi_fast.kernels.faults import cause_of
from mi_fast.runtime.choices import DecoderName
from mi_fast.runtime.console import say
from mi_fast.runtime.devices import local_cores
from mi_fast.runtime.errors import UserError
from mi_fast.schema.images import ImageSource

Given = TypeVar("Given")
Made = TypeVar("Made")

_MAX_THREADS = 16
_DALI_THREADS = 4  # Enough for 6,000 photos a second; each thread holds GPU buffers.
_DALI_BATCH = 64
_SMALL_JOB_BYTES = 8 << 10  # Below this, threads spend longer passing the GIL around than decoding.
# Of 255, on average over a picture. The two resize a photo to within 0.2; a wrong channel or turn is off by tens.
_MOST_DALI_ERROR = 2.0


class PillowDecoder:
    def __init__(self, side: int, device: torch.device) -> None:
        self.side = side
        self.device = device
        self.damaged: set[str] = set()  # Names of the pictures that were read only in part.
        self._pool = ThreadPoolExecutor(min(local_cores(), _MAX_THREADS), "pictures")
        self._uses_threads = True

    def _each(self, work: Callable[[Given], Made], jobs: Sequence[Given]) -> list[Made | ImageError]:
        """The result of each job, or its fault."""

        def attempt(job: Given) -> Made | ImageError:
            try:
                return work(job)
            except ImageError as error:
                return error

        if self._uses_threads:
            return list(self._pool.map(attempt, jobs))
        return [attempt(job) for job in jobs]

    def open(self, sources: Sequence[ImageSource]) -> list[Picture | ImageError]:
        opened = self._each(open_picture, sources)
        if sizes := [len(picture.data) for picture in opened if isinstance(picture, Picture)]:
            self._uses_threads = sum(sizes) > _SMALL_JOB_BYTES * len(sizes)
        return opened

    def decode(self, pictures: Sequence[Picture]) -> tuple[Tensor, dict[int, ImageError]]:
        """uint8 [pictures, side, side, 3] on the device, and the faults of those left black, by index."""
        shape = len(pictures), self.side, self.side, 3
        pixels = torch.zeros(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        target = pixels.numpy()

        def decode_one(index: int) -> None:
            target[index] = square_pixels(pictures[index], self.side)

        done = self._each(decode_one, range(len(pictures)))
        faults = {index: fault for index, fault in enumerate(done) if isinstance(fault, ImageError)}
        self.damaged.update(picture.name for picture in pictures if picture.is_damaged)
        return pixels.to(self.device, non_blocking=True), faults


class DaliDecoder(PillowDecoder):
    """DALI takes the plain JPEGs and PNGs. It reads other files differently or not at all, so Pillow takes those.

    With `on_fault`, DALI's first batch is compared with Pillow's. If they differ, that function is told how, and Pillow
    decodes everything from then on.
    """

    def __init__(self, side: int, device: torch.device, on_fault: Callable[[str], None] | None = None) -> None:
        super().__init__(side, device)
        self.is_replaced = False
        self._on_fault = on_fault  # None once there is nothing left to check.
        self._pipeline = self._build()

    def _build(self) -> Any:
        from nvidia.dali import Pipeline, fn, types

        on_gpu = self.device.type == "cuda"
        threads = min(local_cores(), _DALI_THREADS)
        device_index = torch.empty(0, device=self.device).device.index  # None on a CPU, as DALI wants it.
        pipeline = Pipeline(batch_size=_DALI_BATCH, num_threads=threads, device_id=device_index, prefetch_queue_depth=1)
        with pipeline:
            files = fn.external_source(name="files", dtype=types.DALIDataType.UINT8)
            images = fn.decoders.image(
                files,
                device="mixed" if on_gpu else "cpu",
                adjust_orientation=False,
                jpeg_fancy_upsampling=True,  # As libjpeg, and so Pillow, restores colour.
            )
            size = self.side, self.side
            pipeline.set_outputs(
                fn.resize(images, size=size, interp_type=types.DALIInterpType.INTERP_CUBIC, antialias=True)
            )
        pipeline.build()
        return pipeline

    def _run(self, pictures: Sequence[Picture], pixels: Tensor, slots: Sequence[int]) -> None:
        """Decodes the pictures at `slots` into those slots of `pixels`."""
        self._pipeline.feed_input("files", [np.frombuffer(pictures[slot].data, np.uint8) for slot in slots])
        (output,) = self._pipeline.run()
        pixels[list(slots)] = torch.from_dlpack(output.as_tensor())
        if pixels.is_cuda:  # DALI reuses its buffer as soon as `output` is gone.
            torch.cuda.current_stream().synchronize()
        for slot in slots:
            swaps_axes, reversed_axes = TURNS[pictures[slot].orientation]
            if swaps_axes or reversed_axes:
                swapped = pixels[slot].transpose(0, 1) if swaps_axes else pixels[slot]
                pixels[slot] = swapped.flip(reversed_axes)

    def _check(self, pictures: Sequence[Picture], pixels: Tensor) -> None:
        """Compares DALI's `pixels` with Pillow's."""
        expected, faults = super().decode(pictures)
        errors = [
            (pixels[index].float() - expected[index]).abs().mean().item()
            for index in range(len(pictures))
            if index not in faults
        ]
        if not errors or not self._on_fault:
            return
        on_fault = self._on_fault
        self._on_fault = None
        if max(errors) > _MOST_DALI_ERROR:
            self.is_replaced = True
            on_fault(f"differs from Pillow by {max(errors):.0f} of 255")

    def decode(self, pictures: Sequence[Picture]) -> tuple[Tensor, dict[int, ImageError]]:
        if self.is_replaced:
            return super().decode(pictures)
        pixels = torch.empty(len(pictures), self.side, self.side, 3, dtype=torch.uint8, device=self.device)
        plain = [slot for slot, picture in enumerate(pictures) if picture.is_plain]
        others = [slot for slot, picture in enumerate(pictures) if not picture.is_plain]
        for first in range(0, len(plain), _DALI_BATCH):
            slots = plain[first : first + _DALI_BATCH]
            try:
                self._run(pictures, pixels, slots)
            except RuntimeError as error:  # One bad file fails its whole batch; Pillow then finds out which.
                if "memory" in str(error).lower():
                    raise torch.OutOfMemoryError(str(error)) from error
                say(f"DALI refused a batch of {len(slots)} images, so Pillow decodes it.", every_rank=True)
                self._pipeline = self._build()
                others += slots
                continue
            if self._on_fault:
                self._check([pictures[slot] for slot in slots], pixels[slots])
                if self.is_replaced:
                    return super().decode(pictures)
        if not others:
            return pixels, {}
        other_pixels, faults = super().decode([pictures[slot] for slot in others])
        pixels[others] = other_pixels
        return pixels, {others[index]: fault for index, fault in faults.items()}


def choose_decoder(name: DecoderName, device: torch.device) -> tuple[type[PillowDecoder], str]:
    """The decoder, and the reason for it."""
    has_dali = find_spec("nvidia") is not None and find_spec("nvidia.dali") is not None
    advice = 'install it with the extra: pip install ".[dali]"'
    if name == "dali" and not has_dali:
        raise UserError(f"the image decoder dali is not installed; {advice}")
    if name == "dali":
        return DaliDecoder, "DALI, as asked"
    if name == "pillow":
        return PillowDecoder, "Pillow, as asked"
    if device.type != "cuda":
        return PillowDecoder, "Pillow, as there is no GPU"
    if has_dali:
        return DaliDecoder, "DALI on the GPU"
    return PillowDecoder, f"Pillow in parallel, as DALI is not installed; {advice}"


def make_decoder(name: DecoderName, side: int, device: torch.device) -> PillowDecoder:
    """DALI is checked on first use. If it fails, Pillow takes over, unless DALI was asked for by name."""

    def on_fault(fault: str) -> None:
        if name == "dali":
            raise UserError(f"the image decoder dali {fault}; use the decoder pillow")
        say(f"DALI {fault}, so Pillow decodes the images.", every_rank=True)

    decoder, reason = choose_decoder(name, device)
    if device.type == "cuda":
        say(f"Images: {reason}")
    if decoder is PillowDecoder:
        return PillowDecoder(side, device)
    try:
        return DaliDecoder(side, device, on_fault)
    except (ImportError, RuntimeError) as error:  # As when it was built for another CUDA than the driver's.
        on_fault(f"does not start ({cause_of(error)})")
        return PillowDecoder(side, device)
