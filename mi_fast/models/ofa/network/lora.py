"""Low-rank adapters on the transformer's projections."""

from collections.abc import Mapping

from torch import Tensor

from mi_fast.models.ofa.network.layers import Projection
from mi_fast.models.ofa.network.ofa import OFA


def add_adapters(model: OFA, rank: int, scale: float) -> None:
    """Freezes every weight that the model has, and draws the adapters from torch's generator."""
    model.requires_grad_(False)
    for projection in model.parts(Projection):
        projection.add_adapter(rank, scale)


def merge_adapters(weights: Mapping[str, Tensor], scale: float) -> dict[str, Tensor]:
    """Weights by fairseq name, with the adapters among them added into their matrices."""
    merged = {name: tensor for name, tensor in weights.items() if ".lora_" not in name}
    for name, up in weights.items():
        if name.endswith(".lora_up"):
            stem = name.removesuffix("lora_up")
            merged[f"{stem}weight"] = merged[f"{stem}weight"].addmm(up, weights[f"{stem}lora_down"], alpha=scale)
    return merged
