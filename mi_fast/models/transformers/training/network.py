"""A transformers model as the module that the engines train."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mi_fast.kernels.internals import tree_leaves, tree_map_only
from mi_fast.models.transformers.features import FEATURES_KEY, for_model, picture_features
from mi_fast.models.transformers.training.examples import NO_LABEL, Batch, Example, Photo
from mi_fast.models.transformers.training.packing import attention_mask


def _accepted(function: Callable[..., Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the inputs that it has a parameter for."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in inputs.items() if name in parameters}


def to_device(batch: Batch, device: torch.device) -> Batch:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), batch)


def language_parts(model: Any) -> nn.ModuleList:
    """All the rest of a model is its vision tower, with the projector after it."""
    return nn.ModuleList([model.get_decoder(), model.get_output_embeddings()])


def _joined(parts: Sequence[Any]) -> Any:
    """Models give their pictures' features as one tensor, or as a list with a tensor for each."""
    if isinstance(parts[0], Tensor):
        return torch.cat(list(parts))
    return [tensor for part in parts for tensor in part]


def _features_of_all(features: Sequence[Any]) -> Any:
    """Of the tower's output, only what the language model reads."""
    fields = {"pooler_output": _joined([own.pooler_output for own in features])}
    if features[0].get("deepstack_features"):  # These go into later layers.
        by_layer = zip(*(own.deepstack_features for own in features))
        fields["deepstack_features"] = [_joined(layer) for layer in by_layer]
    return type(features[0])(**fields)


class Network(nn.Module):
    """A frozen vision tower is none of its modules, so ZeRO-3 leaves it whole, and each rank runs it when it likes."""

    def __init__(self, model: Any, *, trains_vision: bool) -> None:
        super().__init__()
        self.parts = nn.ModuleList([model]) if trains_vision else language_parts(model)
        self._hidden = (model,)  # In a tuple, it does not become a child.
        self._picks_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    @property
    def whole(self) -> Any:
        return self._hidden[0]

    def trained_names(self) -> dict[str, str]:
        """From the name of each trained parameter here to its name in the whole model."""
        in_whole = {parameter: name for name, parameter in self.whole.named_parameters()}
        return {name: in_whole[parameter] for name, parameter in self.named_parameters() if parameter.requires_grad}

    def encode(self, inputs: Mapping[str, Tensor]) -> Any:
        """The features of one picture."""
        return _features_of_all([picture_features(self.whole, inputs)])

    def positions(self, example: Example) -> Tensor:
        """[tokens], or [3, tokens] for a model that places a picture's tokens on a grid."""
        in_order = torch.arange(len(example.ids))
        on_grid = getattr(self.whole.base_model, "get_rope_index", None)
        if on_grid is None:
            return in_order
        if example.photo is None:
            return in_order.expand(3, -1)
        of_tokens = {name: values[None] for name, values in {"input_ids": example.ids, **example.marks}.items()}
        positions, _ = on_grid(**_accepted(on_grid, {**of_tokens, **example.photo.inputs}))
        return positions[:, 0]

    def _features(self, photo: Photo) -> Any:
        return self.encode(photo.inputs) if photo.features is None else photo.features

    def logits(self, batch: Batch) -> Tensor:
        """[labels, vocabulary]. The logits of the prompts' tokens, which would be most of them, are never computed."""
        inputs = for_model(batch.inputs, self.whole) | {"use_cache": False}
        if batch.layout:
            inputs["attention_mask"] = attention_mask(batch.layout)
        if batch.photos:
            inputs[FEATURES_KEY] = {"image": _features_of_all(list(map(self._features, batch.photos)))}
        if self._picks_logits:
            return self.whole(**inputs, logits_to_keep=batch.predicts).logits
        return self.whole(**inputs).logits[batch.predicts]

    def forward(self, batch: Batch, label_smoothing: float) -> Tensor:
        """The summed loss."""
        nothing = 0 * _sum_of(self.encode(batch.spare_photo.inputs)) if batch.spare_photo else 0
        logits = self.logits(batch).float()
        loss = F.cross_entropy(
            logits, batch.labels, ignore_index=NO_LABEL, reduction="sum", label_smoothing=label_smoothing
        )
        return loss + nothing


def _sum_of(features: Any) -> Tensor:
    tensors = [leaf for leaf in tree_leaves(features) if isinstance(leaf, Tensor)]
    return torch.stack([tensor.float().sum() for tensor in tensors]).sum()
