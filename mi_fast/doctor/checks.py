"""Each check says what it found and, where something is wrong or missing, how to put it right."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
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
from mi_fast.kernels import backend, native
from mi_fast.kernels.verify import Check, verify
from mi_fast.models.ofa.checkpoints.folder import WEIGHTS_FILE
from mi_fast.runtime.devices import DTYPES, automatic_precision
from mi_fast.runtime.extras import EXTRAS, has_extra
from mi_fast.runtime.tensor_files import read_tensors
from mi_fast.training.metrics_log import read_metrics

_PACKAGES = (
    "mi-fast",
    "torch",
    "deepspeed",
    "triton",
    "tokenizers",
    "huggingface-hub",
    "pillow",
    "nvidia-dali-cuda130",
)
_DECODED_SIZE_PX = 384
_MOST_DECODER_ERROR = 1.0  # Of 255, on average.
_LR = 1e-3
# Ranks cannot agree exactly: a GPU's fp32 convolutions round to TF32, differently for different batch sizes.
_MOST_LOSS_ERROR = 1e-3  # As a share of the loss.
_MOST_WEIGHT_ERROR = 0.05  # As a share of the learning rate, which is about the most that a step moves a weight.


class Finding(NamedTuple):
    subject: str
    state: Literal["ok", "note", "FAILED"]
    detail: str


def _judged(subject: str, *, passed: bool, detail: str, fix: str) -> Finding:
    if passed:
        return Finding(subject, "ok", detail)
    return Finding(subject, "FAILED", f"{detail}; {fix}")


def versions() -> Iterator[Finding]:
    yield Finding("python", "ok", platform.python_version())
    for name in _PACKAGES:
        try:
            yield Finding(name, "ok", metadata.version(name))
        except metadata.PackageNotFoundError:
            yield Finding(name, "note", "not installed")
    for extra in EXTRAS:
        if has_extra(extra):
            yield Finding(f"extra {extra}", "ok", "installed")
        else:
            yield Finding(f"extra {extra}", "note", "not installed")


def hardware(device: torch.device) -> Iterator[Finding]:
    precision, _ = automatic_precision(device)
    if device.type != "cuda":
        if torch.version.cuda:
            advice = "check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
        else:
            advice = "install a CUDA build of torch"
        yield Finding("device", "note", f"CPU, {torch.get_num_threads()} threads, {precision}; to use a GPU, {advice}")
        return

    card = torch.cuda.get_device_properties(device)
    cards = f"{torch.cuda.device_count()} x {card.name}"
    memory_gb = card.total_memory / 1e9
    yield Finding("device", "ok", f"{cards}, {memory_gb:.0f} GB, sm_{card.major}{card.minor}, {precision}")

    compiler = shutil.which(os.environ.get("CC", "gcc")) or shutil.which("clang")
    yield _judged(
        "C compiler",
        passed=compiler is not None,
        detail=compiler or "none on PATH",
        fix="Triton builds its launchers with one: install gcc, or set kernels=reference",
    )


def _judged_kernels(checks: Iterable[Check], where: str) -> Iterator[Finding]:
    for check in checks:
        yield _judged(
            f"{check.op} kernel",
            passed=check.passed,
            detail=f"error {check.max_error:.1e} of {check.tolerance:.1e} allowed, {where}",
            fix="set kernels=reference, and report this",
        )


def _cpu_kernels(device: torch.device) -> Iterator[Finding]:
    """Triton's interpreter is slow and serves no job, so its kernels are checked only if the user has turned it on."""
    if native.is_available():
        precision, _ = automatic_precision(device)
        checks = verify(device, "native", DTYPES[precision])
        yield from _judged_kernels(checks, where=f"in {precision}, built for {native.build_name()}")
    if not backend.interpreting():
        return
    if not find_spec("triton"):
        yield Finding("Triton's kernels", "note", "not checked; pip install triton to check them")
    elif backend.interpreter_is_broken():
        yield Finding("Triton's kernels", "note", f"not checked; {backend.BROKEN_INTERPRETER}")
    else:
        yield from _judged_kernels(verify(device), where="in Triton's interpreter")


def kernels(device: torch.device) -> Iterator[Finding]:
    if device.type == "cuda" and not find_spec("triton"):
        yield Finding("kernels", "FAILED", "Triton is missing: pip install triton, or set kernels=reference")
        return
    for op, chosen, reason in backend.describe(device):
        yield Finding(op, "ok", f"{chosen}: {reason}")
    if device.type == "cuda":
        yield from _judged_kernels(verify(device), where="on the GPU")
    else:
        yield from _cpu_kernels(device)


def _write_picture(path: Path, seed: int) -> Path:
    blotches = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    Image.fromarray(blotches).resize((640, 480), Image.Resampling.BICUBIC).save(path)
    return path


def _dali_against_pillow(device: torch.device) -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        paths = [_write_picture(Path(folder, name), seed=0) for name in ("a.jpg", "b.png")]
        pictures = [open_picture(ImageFile(str(path))) for path in paths]
    fix = "set decoder=pillow, or install the DALI build that matches the CUDA driver"
    try:
        by_dali, _ = DaliDecoder(_DECODED_SIZE_PX, device).decode(pictures)
        by_pillow, _ = PillowDecoder(_DECODED_SIZE_PX, device).decode(pictures)
        difference = (by_dali.float() - by_pillow.float()).abs().mean().item()
    except (RuntimeError, ImportError) as error:
        cause = str(error).strip().splitlines()[0]
        return Finding("DALI", "FAILED", f"{cause}; {fix}")
    return _judged(
        "DALI",
        passed=difference < _MOST_DECODER_ERROR,
        detail=f"{difference:.2f} of 255 from Pillow on average",
        fix=fix,
    )


def image_decoder(device: torch.device) -> Iterator[Finding]:
    chosen, reason = choose_decoder("auto", device)
    could_be_faster = device.type == "cuda" and chosen is PillowDecoder
    yield Finding("image decoder", "note" if could_be_faster else "ok", reason)
    if chosen is DaliDecoder:
        yield _dali_against_pillow(device)


def _write_rows(folder: Path, count: int) -> Path:
    """Their targets differ in length, so that the ranks get different numbers of tokens."""
    rows = []
    for number in range(count):
        picture = _write_picture(folder / f"{number}.jpg", seed=number)
        rows.append({"instruction": "Describe <N>.", "n": number, "image": str(picture), "target": "a " * number})
    path = folder / "rows.json"
    path.write_text(json.dumps(rows))
    return path


def _train_one_step(data: Path, output: Path, *, batch_size: int, ranks: int) -> subprocess.CompletedProcess[str]:
    keys = {
        "model": "scratch:nano",
        "image_size": 64,
        "steps": 1,
        "batch_size": batch_size,
        "dropout": 0,
        "lr": _LR,
        "eps": 1e-3,  # With an eps above the gradients, Adam's step shows their size and not only their sign.
        "precision": "fp32",
        "data": data,
        "output": output,
    }
    overrides = [f"{key}={value}" for key, value in keys.items()]
    command = [sys.executable, "-m", "mi_fast", "train", f"--gpus={ranks}", *overrides]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def _compare_steps(subject: str, run_on_one: Path, run_on_many: Path) -> Finding:
    weights_on_one = read_tensors(run_on_one / "model" / WEIGHTS_FILE)
    weights_on_many = read_tensors(run_on_many / "model" / WEIGHTS_FILE)
    differences = [(weights_on_one[name] - weights_on_many[name]).abs().max().item() for name in weights_on_one]
    weight_error = max(differences) / _LR

    loss_on_one = read_metrics(run_on_one)[0]["loss"]
    loss_on_many = read_metrics(run_on_many)[0]["loss"]
    losses_agree = abs(loss_on_many - loss_on_one) <= _MOST_LOSS_ERROR * loss_on_one
    return _judged(
        subject,
        passed=losses_agree and weight_error < _MOST_WEIGHT_ERROR,
        detail=(
            f"loss {loss_on_many:.5f} against {loss_on_one:.5f} on one; weights differ by {weight_error:.1e} of a step"
        ),
        fix="do not train on several ranks here; try NCCL_P2P_DISABLE=1",
    )


def ranks_agree(count: int) -> Iterator[Finding]:
    """One step of a small model on `count` ranks, against the same step on one."""
    subject = f"{count} ranks"
    batch_size = 2 * count + 1  # It does not divide evenly among the ranks.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = _write_rows(folder, count=batch_size)
        runs = {ranks: folder / str(ranks) for ranks in (1, count)}
        for ranks, run in runs.items():
            done = _train_one_step(data, run, batch_size=batch_size, ranks=ranks)
            if done.returncode:
                lines = done.stderr.strip().splitlines()
                cause = lines[-1] if lines else "no message"
                yield Finding(subject, "FAILED", f"training on {ranks} failed: {cause}; NCCL_DEBUG=INFO may tell more")
                return
        yield _compare_steps(subject, run_on_one=runs[1], run_on_many=runs[count])
