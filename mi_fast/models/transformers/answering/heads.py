"""The head of a prompt is its tokens up to the text, with the picture's. The model reads it once, in its own way."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from mi_fast.models.transformers.answering.attention import replacing_attention, usual_attention
from mi_fast.models.transformers.features import for_model
from mi_fast.models.transformers.inputs import Frame


@dataclass(frozen=True, eq=False)
class Head:
    length: int
    next_position: int  # Less than the length where a picture's tokens share positions, as in Qwen-VL.
    states: dict[nn.Module, Tensor]  # Each attention layer's keys and values, [length, 2, heads, width].


NO_HEAD = Head(length=0, next_position=0, states={})


def _shapes(frame: Frame) -> Hashable:
    """Frames with the same shapes go through the model together, without padding."""
    if not all(isinstance(value, Tensor) for value in frame.picture.values()):
        return frame
    return len(frame.head), tuple(value.shape for value in frame.picture.values())


def _joined(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else torch.cat(values)


class HeadReader:
    def __init__(self, model: PreTrainedModel, layers: frozenset[nn.Module]) -> None:
        self._model = model
        self._layers = layers

    def read(self, frames: Sequence[Frame]) -> dict[Frame, Head]:
        """A frame without a picture has no head worth keeping."""
        heads = dict.fromkeys(frames, NO_HEAD)
        alike: dict[Hashable, list[Frame]] = {}
        for frame in heads:
            if frame.has_picture:
                alike.setdefault(_shapes(frame), []).append(frame)
        for batch in alike.values():
            heads.update(zip(batch, self._read_alike(batch)))
        return heads

    def _read_alike(self, frames: list[Frame]) -> list[Head]:
        first = frames[0]
        length = len(first.head)
        inputs = {"input_ids": torch.tensor([frame.head for frame in frames])}
        inputs |= {key: torch.cat([frame.marks[key][:, :length] for frame in frames]) for key in first.marks}
        inputs |= {key: _joined([frame.picture[key] for frame in frames]) for key in first.picture}
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        states: dict[nn.Module, Tensor] = {}
        next_positions = [length] * len(frames)

        def keep_states(
            layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any
        ) -> Tensor:
            states[layer] = torch.stack([key.transpose(1, 2), value.transpose(1, 2)], dim=2)
            return usual_attention(layer, query, key, value, *rest, **options)

        def keep_positions(decoder: nn.Module, arguments: tuple, options: dict[str, Any]) -> None:
            if (positions := options.get("position_ids")) is not None:
                last = positions[-1, :, -1] if positions.ndim == 3 else positions[:, -1]
                next_positions[:] = (last.expand(len(frames)) + 1).tolist()

        watching = self._model.get_decoder().register_forward_pre_hook(keep_positions, with_kwargs=True)
        with watching, replacing_attention(self._layers, keep_states):
            self._model.base_model(**for_model(inputs, self._model), use_cache=False)
        return [
            Head(length, position, {layer: of_all[row] for layer, of_all in states.items()})
            for row, position in enumerate(next_positions)
        ]
