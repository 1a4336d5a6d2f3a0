"""Writes a model as a folder that `transformers` reads by itself."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from mi_fast.models.transformers import reading, sources
from mi_fast.models.transformers.settings import Settings

_ONE_FILE = "10000GB"  # As the largest shard. The names of a model's files are then known beforehand.


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    """A full disk must arrive as an OSError, which costs a checkpoint and not the run."""
    try:
        with reading.quietly():
            yield
    except SafetensorError as error:
        raise OSError(errno.EIO, str(error), str(folder)) from None


def write_weights(model: Any, folder: Path) -> None:
    with _writing(folder):
        model.save_pretrained(folder, max_shard_size=_ONE_FILE)
    for file in folder.glob("*.safetensors"):
        file.chmod(folder.stat().st_mode & 0o666)  # The library leaves it readable by its owner alone.


def write_processor(processor: Any, settings: Settings, folder: Path) -> None:
    with _writing(folder):
        processor.save_pretrained(folder)
    settings.write(folder)


def write_export(name: str, revision: str | None, folder: Path) -> None:
    """In fp32, with any adapters merged in: a narrower type would round much of what they have learnt away."""
    reading.check_kind(name, revision)
    source = sources.find_model(name, revision)
    settings = Settings.read(source)
    processor = reading.read_processor(source, settings)
    write_weights(reading.read_model(source, torch.float32), folder)
    write_processor(processor, replace(settings, base_fingerprint=None), folder)
