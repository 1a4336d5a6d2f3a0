"""OFA on packed batches."""

from collections.abc import Iterator
from math import ceil
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mi_fast.kernels.attention import bias_side, self_attention
from mi_fast.kernels.linear import linear
from mi_fast.kernels.packed_weights import PackedWeights
from mi_fast.kernels.segments import Segments, packed_slots
from mi_fast.kernels.smoothed_loss import smoothed_loss
from mi_fast.kernels.tied_embedding import tied_embedding
from mi_fast.models.ofa.batches.batch import Batch, Prompts, Targets
from mi_fast.models.ofa.network.architecture import Settings
from mi_fast.models.ofa.network.cross_attention import cross_context
from mi_fast.models.ofa.network.decoder import Decoder, DecoderLayer, Space
from mi_fast.models.ofa.network.encoder import Encoder, Memory
from mi_fast.models.ofa.network.inference_weights import pack_embedding, pack_layers
from mi_fast.models.ofa.network.layers import Attention
from mi_fast.models.ofa.network.resnet import ResNet

Part = TypeVar("Part", bound=nn.Module)

VOCABULARY_ALIGNMENT = 64  # Matrix products are much faster on aligned sizes. The extra rows stay zero.


class OFA(nn.Module):
    def __init__(self, settings: Settings, vocabulary_size: int) -> None:
        super().__init__()
        size = settings.architecture
        self.size = size
        self.variant = settings.variant
        self.code_grid = settings.code_grid
        self.vocabulary_size = vocabulary_size
        self.absorbed_queries = size.head_width  # The most for which absorbed cross-attention is cheaper.
        rows = ceil(vocabulary_size / VOCABULARY_ALIGNMENT) * VOCABULARY_ALIGNMENT
        self.embed_tokens = nn.Parameter(torch.empty(rows, size.width))
        self.resnet = ResNet(
            size.resnet_blocks, size.resnet_width, imagenet_normalisation=self.variant.imagenet_normalisation
        )
        self.encoder = Encoder(size, self.resnet.channels, self.variant)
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
        return self._decode(memory, targets, self.embed(targets.ids))

    def _decode(self, memory: Memory, targets: Targets, words: Tensor) -> Tensor:
        side = bias_side(targets.longest, targets.ids.device)
        space = Space(side)
        positions = targets.positions
        segments = Segments(targets.starts, offsets=None, longest=targets.longest)
        is_code: Tensor | bool = False
        if targets.is_image is not None:
            # Image targets have bias indices of their own, which follow the text's.
            space = Space(text=side, codes=side, code_grid=self.code_grid)
            segments = Segments(targets.starts, offsets=targets.is_image.int() * side, longest=targets.longest)
            slots, _ = packed_slots(segments, len(positions))
            is_code = targets.is_image[slots // targets.longest]
            positions = positions + is_code.int() * side
        absolute, cross_bias = self.decoder.positions(space, memory.positions)
        if self.variant.entangled_decoder:
            words = words + self.decoder.positions.embeddings(space, positions)

        def attend(layer: DecoderLayer, qkv: Tensor) -> Tensor:
            return self_attention(qkv, layer.bias(absolute, space), segments, self.size.scale, causal=True)

        context = cross_context(memory, cross_bias, positions, segments, limit=self.absorbed_queries)
        return self.decoder(words, is_code, attend, context)

    def forward(self, batch: Batch, label_smoothing: float) -> Tensor:
        """The loss, summed over the target tokens."""
        if len(batch.images):
            features = self.resnet(batch.images)
        else:
            features = self.embed_tokens.new_zeros(0, 0, self.resnet.channels)
        ids = batch.prompts.ids, batch.targets.ids
        words, output_weights = tied_embedding(self.embed_tokens, torch.cat(ids))
        prompt_words, target_words = words.split([len(part) for part in ids])
        memory = self.encoder(prompt_words, features, batch.prompts)
        hidden = self._decode(memory, batch.targets, target_words)
        logits = linear(hidden, output_weights)
        return smoothed_loss(logits, batch.targets.labels, self.vocabulary_size, label_smoothing)
