"""What programs call. `mi_fast` offers these names as its own."""

import os
from pathlib import Path

import torch

from mi_fast.evaluation.predict import Model
from mi_fast.models.families import DEFAULT_MODEL, Compute, ModelChoice, read_stored_model
from mi_fast.runtime.choices import DecoderName, Precision
from mi_fast.runtime.devices import local_device

__all__ = ["Model", "load"]


def _device(name: str | None) -> torch.device:
    if not name:
        return local_device()
    return torch.empty(0, device=name).device  # A tensor's device has an index even where the name has none.


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    tokenizer: str | None = None,
    vqgan: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    bin_span: int | None = None,
    code_image_size: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    decoder: DecoderName = "auto",
    batch_size: int | None = None,
    cuda_graphs: bool | None = None,
) -> Model:
    """Loads a hub name, a Hugging Face OFA folder, a fairseq checkpoint, a run, or a run's model folder."""
    choice = ModelChoice(
        name=os.fspath(model),
        tokenizer=tokenizer,
        vqgan=Path(vqgan) if vqgan else None,
        image_size=image_size,
        bin_span=bin_span,
        code_image_size=code_image_size,
    )
    compute = Compute(precision=precision, decoder=decoder, batch_size=batch_size, cuda_graphs=cuda_graphs)
    stored = read_stored_model(choice)
    return Model(stored.answerer(_device(device), compute))
