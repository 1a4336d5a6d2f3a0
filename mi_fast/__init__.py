"""A fast trainer and evaluator for multimodal instruction tuning."""

import os
from typing import TYPE_CHECKING

from mi_fast.runtime.errors import UserError

if TYPE_CHECKING:
    from mi_fast.data.decoders import DecoderName
    from mi_fast.evaluation.predict import Model
    from mi_fast.runtime.devices import Precision

__all__ = ["DEFAULT_MODEL", "UserError", "load"]

DEFAULT_MODEL = "OFA-Sys/ofa-large"


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    tokenizer: str | None = None,
    vqgan: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    bin_span: int | None = None,
    code_image_size: int | None = None,
    device: str | None = None,
    precision: "Precision" = "auto",
    decoder: "DecoderName" = "auto",
    batch_size: int | None = None,
    cuda_graphs: bool | None = None,
) -> "Model":
    """Loads a hub name, a Hugging Face OFA folder, a fairseq checkpoint, a run, or a run's model folder."""
    import torch

    from mi_fast.evaluation.predict import Model
    from mi_fast.models.ofa.checkpoints.sources import read_model
    from mi_fast.models.ofa.decoding.predictor import Predictor
    from mi_fast.runtime.devices import local_device

    sizes = {"image_size": image_size, "bin_span": bin_span, "code_image_size": code_image_size}
    bundle = read_model(os.fspath(model), tokenizer).overridden(vqgan, **sizes)
    place = torch.empty(0, device=device).device if device else local_device()
    return Model(Predictor(bundle, place, precision, decoder, batch_size, cuda_graphs))
