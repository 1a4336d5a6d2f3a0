"""What programs call. `mi_fast` offers these names as its own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mi_fast.evaluation.predict import Model
from mi_fast.models.families import DEFAULT_MODEL, Compute, ModelChoice, read_stored_model
from mi_fast.models.placement import device_for
from mi_fast.models.training_keys import MissingImage
from mi_fast.runtime.choices import DecoderName, Precision
from mi_fast.runtime.keywords import checked_keywords

__all__ = ["Model", "load"]


@checked_keywords()
def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    tokenizer: str | None = None,
    vqgan: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    bin_span: int | None = None,
    code_image_size: int | None = None,
    revision: str | None = None,
    missing_image: MissingImage | None = None,
    box_convention: str | None = None,
    processor: Mapping[str, Any] | None = None,
    endpoint: str | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    decoder: DecoderName = "auto",
    batch_size: int | None = None,
    cuda_graphs: bool | None = None,
    concurrency: int | None = None,
    sharing: bool | None = None,
) -> Model:
    """Loads OFA or a transformers model by hub name or folder, a fairseq checkpoint, a run, or `openai:NAME`.

    The keywords are the commands' flags. One that the model's family has no use for is refused.
    """
    choice = ModelChoice(
        name=os.fspath(model),
        tokenizer=tokenizer,
        vqgan=Path(vqgan) if vqgan else None,
        image_size=image_size,
        bin_span=bin_span,
        code_image_size=code_image_size,
        revision=revision,
        missing_image=missing_image,
        box_convention=box_convention,
        processor=processor,
        endpoint=endpoint,
    )
    compute = Compute(
        precision=precision,
        decoder=decoder,
        batch_size=batch_size,
        cuda_graphs=cuda_graphs,
        concurrency=concurrency,
        sharing=sharing,
    )
    stored = read_stored_model(choice, compute)
    return Model(stored.answerer(device_for(choice.name, device), compute))
