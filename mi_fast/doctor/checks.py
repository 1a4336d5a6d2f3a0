"""Each check says what it found and, where something is wrong or missing, how to put it right."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image

from mi_fast.data.decoders import DaliDecoder, PillowDecoder, choose_decoder
from mi_fast.data.image_sources.file import ImageFile
from mi_fast.data.pictures import open_picture
from mi_fast.kernels import backend
from mi_fast.models.ofa.checkpoints.folder import WEIGHTS_FILE
from mi_fast.runtime.devices import automatic_precision
from mi_fast.runtime.tensor_files import read_tensors
from mi_fast.training.metrics_log import read_metrics

_PACKAGES = "mi-fast", "torch", "deepspeed", "triton", "tokenizers", "huggingface-hub", "pillow", "nvidia-dali-cuda130"
_MOST_DECODER_ERROR = 1.0  # Of 255, on average.
_LR = 1e-3


class Finding(NamedTuple):
    subject: str
    state: Literal["ok", "note", "FAILED"]
    detail: str


def _judged(subject: str, passed: bool, detail: str, fix: str) -> Finding:
    return Finding(subject, "ok", detail) if passed else Finding(subject, "FAILED", f"{detail}; {fix}")


def versions() -> Iterator[Finding]:
    yield Finding("python", "ok", platform.python_version())
    for name in _PACKAGES:
        found = next(iter(metadata.distributions(name=name)), None)
        yield Finding(name, "ok", found.version) if found else Finding(name, "note", "not installed")


def hardware(device: torch.device) -> Iterator[Finding]:
    precision, _ = automatic_precision(device)
    if device.type != "cuda":
        why = (
            "check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
            if torch.version.cuda
            else "install a CUDA build of torch"
        )
        yield Finding("device", "note", f"CPU, {torch.get_num_threads()} threads, {precision}; to use a GPU, {why}")
        return
    card = torch.cuda.get_device_properties(device)
    cards = f"{torch.cuda.device_count()} x {card.name}"
    yield Finding(
        "device", "ok", f"{cards}, {card.total_memory / 1e9:.0f} GB, sm_{card.major}{card.minor}, {precision}"
    )
    compiler = shutil.which(os.environ.get("CC", "gcc")) or shutil.which("clang")
    fix = "Triton builds its launchers with one: install gcc, or set kernels=reference"
    yield _judged("C compiler", bool(compiler), compiler or "none on PATH", fix)


def kernels(device: torch.device) -> Iterator[Finding]:
    has_triton = find_spec("triton") is not None
    if not has_triton and device.type == "cuda":
        yield Finding("kernels", "FAILED", "Triton is missing: pip install triton, or set kernels=reference")
        return
    for op, chosen, reason in backend.describe(device):
        yield Finding(op, "ok", f"{chosen}: {reason}")
    if not has_triton:
        yield Finding("kernels", "note", "not checked, and not needed on a CPU; pip install triton to check them")
        return
    if device.type == "cpu" and backend.interpreter_is_broken():
        yield Finding("kernels", "note", f"not checked, and not needed on a CPU; {backend.BROKEN_INTERPRETER}")
        return
    from mi_fast.kernels.verify import verify

    where = "on the GPU" if device.type == "cuda" else "in Triton's interpreter"
    for check in verify(device):
        detail = f"error {check.max_error:.1e} of {check.tolerance:.1e} allowed, {where}"
        yield _judged(f"{check.op} kernel", check.passed, detail, "set kernels=reference, and report this")


def _write_picture(path: Path, seed: int) -> Path:
    blotches = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    Image.fromarray(blotches).resize((640, 480), Image.Resampling.BICUBIC).save(path)
    return path


def image_decoder(device: torch.device) -> Iterator[Finding]:
    kind, reason = choose_decoder("auto", device)
    yield Finding("image decoder", "note" if device.type == "cuda" and kind is PillowDecoder else "ok", reason)
    if kind is DaliDecoder:
        with tempfile.TemporaryDirectory() as folder:
            paths = [_write_picture(Path(folder, name), 0) for name in ("a.jpg", "b.png")]
            pictures = [open_picture(ImageFile(str(path))) for path in paths]
        fix = "set decoder=pillow, or install the DALI build that matches the CUDA driver"
        try:
            dali, pillow = (
                decoder(384, device).decode(pictures)[0].float() for decoder in (DaliDecoder, PillowDecoder)
            )
        except (RuntimeError, ImportError) as error:
            yield Finding("DALI", "FAILED", f"{str(error).strip().splitlines()[0]}; {fix}")
        else:
            difference = (dali - pillow).abs().mean().item()
            yield _judged(
                "DALI", difference < _MOST_DECODER_ERROR, f"{difference:.2f} of 255 from Pillow on average", fix
            )


def ranks_agree(count: int) -> Iterator[Finding]:
    """One step of a small model on `count` ranks, against the same step on one."""
    subject, batch = f"{count} ranks", 2 * count + 1
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [
            {
                "instruction": "Describe <N>.",
                "n": n,
                "image": str(_write_picture(folder / f"{n}.jpg", n)),
                "target": "a " * n,
            }
            for n in range(batch)
        ]
        (folder / "rows.json").write_text(json.dumps(rows))
        # With an eps above the gradients, Adam's step shows their size and not only their sign.
        keys = f"model=scratch:nano image_size=64 steps=1 batch_size={batch} dropout=0 lr={_LR} eps=1e-3 precision=fp32"
        for ranks in (1, count):
            command = [sys.executable, "-m", "mi_fast", "train", f"--gpus={ranks}", *keys.split()]
            command += f"data={folder / 'rows.json'}", f"output={folder / str(ranks)}"
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                cause = (done.stderr.strip().splitlines() or ["no message"])[-1]
                yield Finding(subject, "FAILED", f"training on {ranks} failed: {cause}; NCCL_DEBUG=INFO may tell more")
                return
        runs = [folder / "1", folder / str(count)]
        one, many = (read_tensors(run / "model" / WEIGHTS_FILE) for run in runs)
        weight_error = max((one[name] - many[name]).abs().max().item() for name in one) / _LR
        losses = [read_metrics(run)[0]["loss"] for run in runs]
    detail = f"loss {losses[1]:.5f} against {losses[0]:.5f} on one; weights differ by {weight_error:.1e} of a step"
    # A GPU's fp32 convolutions round to TF32, differently for different batch sizes.
    passed = abs(losses[1] - losses[0]) <= 1e-3 * losses[0] and weight_error < 0.05
    yield _judged(subject, passed, detail, "do not train on several ranks here; try NCCL_P2P_DISABLE=1")
