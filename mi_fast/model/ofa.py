"""OFA on packed batches."""

from collections.abc import Iterator
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mi_fast.kernels.attention import bias_side, self_attention
from mi_fast.kernels.linear import linear
from mi_fast.kernels.packed_weights import PackedWeights
from mi_fast.kernels.segments import Segments, packed_slots
from mi_fast.kernels.smoothed_loss import smoothed_loss
from mi_fast.model.architecture import Settings
from mi_fast.model.cross_attention import cross_context
from mi_fast.model.decoder import Decoder, DecoderLayer, Space
from mi_fast.model.encoder import Encoder, Memory
from mi_fast.model.inference_weights import pack_embedding, pack_layers
from mi_fast.model.layers import Attention
from mi_fast.model.resnet import ResNet
from mi_fast.runtime.batch import Batch, Prompts, Targets

Part = TypeVar("Part", bound=nn.Module)

VOCABULARY_ALIGNMENT = 64  # Matrix products are much faster on aligned sizes. The extra rows stay zero.


class OFA(nn.Module):
    def __init__(self, settings: Settings, vocabulary_size: int) -> None:
        super().__init__()
        size = self.size = settings.architecture
        self.code_grid, self.vocabulary_size = settings.code_grid, vocabulary_size
        self.absorbed_queries = size.head_width  # The most for which absorbed cross-attention is cheaper.
        rows = -(-vocabulary_size // VOCABULARY_ALIGNMENT) * VOCABULARY_ALIGNMENT
        self.embed_tokens = nn.Parameter(torch.empty(rows, size.width))
        self.resnet = ResNet(size.resnet_blocks, size.resnet_width)
        self.encoder = Encoder(size, self.resnet.channels)
        self.decoder = Decoder(size)
        self._packed_embedding: PackedWeights | None = None

    def parts(self, kind: type[Part]) -> Iterator[Part]:
        return (module for module in self.modules() if isinstance(module, kind))

    def cast(self, device: torch.device, dtype: torch.dtype) -> "OFA":
        """BatchNorm's statistics keep their precision."""
        for parameter in self.parameters():
            parameter.data = parameter.data.to(device, dtype)
        return self.to(device)

    def for_inference(self, device: torch.device, dtype: torch.dtype, *, int8: bool = False) -> "OFA":
        """Folds BatchNorm and the heads' gains into the weights before rounding them. Do not export the result."""
        self.resnet.fold()
        for attention in self.parts(Attention):
            attention.fold()
        if device.type == "cpu":
            pack_layers(self, dtype, int8=int8)
            self._packed_embedding = pack_embedding(self.embed_tokens, dtype, int8=int8)
        return self.cast(device, dtype).requires_grad_(False).eval()

    @property
    def output_weights(self) -> Tensor | PackedWeights:
        """The embedding, in the form that gives logits fastest."""
        return self._packed_embedding or self.embed_tokens

    def embed(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.embed_tokens)

    def encode(self, features: Tensor, prompts: Prompts) -> Memory:
        """`features` come from `resnet`."""
        return self.encoder(self.embed(prompts.ids), features, prompts)

    def logits(self, hidden: Tensor) -> Tensor:
        """Columns from `vocabulary_size` on are padding."""
        return linear(hidden, self.output_weights)

    def teacher_force(self, memory: Memory, targets: Targets) -> Tensor:
        """The decoder's last states, [target tokens, width]."""
        side = bias_side(targets.longest, targets.ids.device)
        space, positions = Space(side), targets.positions
        segments = Segments(targets.starts, None, targets.longest)
        is_code: Tensor | bool = False
        if targets.is_image is not None:
            space = Space(side, side, self.code_grid)
            segments = Segments(targets.starts, targets.is_image.int() * side, targets.longest)
            is_code = targets.is_image[packed_slots(segments, len(positions))[0] // targets.longest]
            positions = positions + is_code.int() * side
        absolute, cross_bias = self.decoder.positions(space, memory.positions)

        def attend(layer: DecoderLayer, qkv: Tensor) -> Tensor:
            return self_attention(qkv, layer.bias(absolute, space), segments, self.size.scale, causal=True)

        context = cross_context(memory, cross_bias, positions, segments, self.absorbed_queries)
        return self.decoder(self.embed(targets.ids), is_code, attend, context)

    def forward(self, batch: Batch, label_smoothing: float) -> Tensor:
        """The loss, summed over the target tokens."""
        if len(batch.images):
            features = self.resnet(batch.images)
        else:
            features = self.embed_tokens.new_zeros(0, 0, self.resnet.channels)
        hidden = self.teacher_force(self.encode(features, batch.prompts), batch.targets)
        return smoothed_loss(self.logits(hidden), batch.targets.labels, self.vocabulary_size, label_smoothing)
