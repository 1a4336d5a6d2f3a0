"""OFA as one would write it in stock PyTorch: padded batches, ordinary modules, fairseq's tensor names.

It shares no code with mi_fast, so it serves as a check as well as a baseline. It takes no image codes as targets.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch._inductor.config
import torch.nn.functional as F
from torch import Tensor, nn

from bench.plain.layers import DecoderLayer, Dropout, EncoderLayer, KeysValues, Layer, Mask
from bench.plain.resnet import Bottleneck, ResNet

BOS, PAD, EOS = range(3)
MAX_GRID, MAX_TEXT = 42, 1024
EXACT_DISTANCE, TEXT_BUCKETS, IMAGE_BUCKETS = 128, 511, 83 * 83 + 3


class Batch(NamedTuple):
    images: Tensor  # [batch, side, side, 3]
    prompts: Tensor  # [batch, length], padded on the right
    targets: Tensor
    visible: Tensor | None  # bool [batch, patches + length]; None if all are


class Memory(NamedTuple):
    states: Tensor  # [batch, patches + length, width]
    positions: Tensor
    visible: Tensor | None


class Layout(NamedTuple):
    """The part of the encoder's work that depends only on the weights and the lengths."""

    positions: Tensor
    biases: list[Tensor]  # One for each layer.


def padded(sequences: Sequence[Sequence[int]], multiple: int = 1) -> Tensor:
    longest = max(map(len, sequences))
    length = math.ceil(longest / multiple) * multiple
    return torch.tensor([[*ids, *[PAD] * (length - len(ids))] for ids in sequences])


def visible_keys(prompts: Tensor, patches: int, has_patches: Tensor | None = None) -> Tensor | None:
    visible = F.pad(prompts != PAD, (patches, 0), value=True)
    if has_patches is not None:
        visible[:, :patches] = has_patches[:, None]
    return None if visible.all() else visible


def shifted(targets: Tensor) -> Tensor:
    return F.pad(targets[:, :-1], (1, 0), value=BOS)


def _text_buckets() -> Tensor:
    place, middle = torch.arange(MAX_TEXT, device="cpu"), TEXT_BUCKETS // 2
    distance = place[:, None] - place
    share = (distance.abs().double() / EXACT_DISTANCE).log() / math.log((MAX_TEXT - 1) / EXACT_DISTANCE)
    far = EXACT_DISTANCE + (share.clamp(0, 1) * (middle - EXACT_DISTANCE)).ceil().long()
    return middle + torch.where(distance.abs() <= EXACT_DISTANCE, distance, distance.sign() * far)


class Stack(nn.Module):
    """What the encoder and the decoder have in common."""

    token_rp_bucket: Tensor

    def __init__(self, layer: type[Layer], width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.heads, self.scale, self.drop = heads, (2 * width // heads) ** -0.5, Dropout()
        self.embed_positions = nn.Embedding(MAX_TEXT + 2, width)
        self.layernorm_embedding, self.pos_ln, self.layer_norm = (nn.LayerNorm(width) for _ in range(3))
        self.layers = nn.ModuleList(layer(width, heads) for _ in range(depth))
        self.token_rel_pos_table_list = nn.ModuleList(nn.Embedding(TEXT_BUCKETS, heads) for _ in range(depth))
        self.register_buffer("token_rp_bucket", _text_buckets(), persistent=False)

    def text_positions(self, length: int) -> Tensor:
        return self.pos_ln(self.embed_positions.weight[:length])

    def absolute_bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        by_head = self.heads, -1
        return torch.einsum("qhd,khd->hqk", queries.unflatten(1, by_head) * self.scale, keys.unflatten(1, by_head))

    def text_biases(self, length: int) -> list[Tensor]:
        buckets = self.token_rp_bucket[:length, :length].contiguous()
        return [table(buckets).permute(2, 0, 1) for table in self.token_rel_pos_table_list]


class Encoder(Stack):
    def __init__(self, width: int, heads: int, depth: int, vocabulary_size: int, resnet: ResNet) -> None:
        super().__init__(EncoderLayer, width, heads, depth)
        self.embed_tokens, self.type_embedding = nn.Embedding(vocabulary_size, width), nn.Embedding(2, width)
        self.embed_images, self.image_proj = resnet, nn.Linear(16 * resnet.conv1.out_channels, width)
        self.embed_image_positions = nn.Embedding(MAX_GRID**2 + 1, width)
        self.patch_layernorm_embedding, self.image_pos_ln = nn.LayerNorm(width), nn.LayerNorm(width)
        self.pos_q_linear, self.pos_k_linear = nn.Linear(width, width), nn.Linear(width, width)
        self.image_rel_pos_table_list = nn.ModuleList(nn.Embedding(IMAGE_BUCKETS, heads) for _ in range(depth))
        self.block_mask: Mask = None  # FlexAttention's form of `visible`, built ahead.

    def layout(self, patches: int, length: int) -> Layout:
        cell = torch.arange(patches, device=self.token_rp_bucket.device)
        grid = math.isqrt(patches)
        row, column = cell // grid, cell % grid
        image_positions = self.image_pos_ln(self.embed_image_positions(row * MAX_GRID + column + 1))
        positions = torch.cat([image_positions, self.text_positions(length)])
        absolute = self.absolute_bias(self.pos_q_linear(positions), self.pos_k_linear(positions))
        dy, dx = (axis[:, None] - axis + MAX_GRID - 1 for axis in (row, column))
        image_buckets = dy * (2 * MAX_GRID - 1) + dx

        biases = []
        for table, text in zip(self.image_rel_pos_table_list, self.text_biases(length)):
            image_rows = F.pad(table(image_buckets).permute(2, 0, 1), (0, length))
            text_rows = F.pad(text, (patches, 0))
            biases.append((absolute + torch.cat([image_rows, text_rows], 1)).contiguous())
        return Layout(positions, biases)

    def forward(
        self, features: Tensor, prompts: Tensor, visible: Tensor | None, layout: Layout | None = None
    ) -> Memory:
        """`features` come from `embed_images`. In inference, the caller keeps the `layout` of each shape."""
        positions, biases = layout or self.layout(features.shape[1], prompts.shape[1])
        text_type, image_type = self.type_embedding.weight
        image = self.patch_layernorm_embedding(self.image_proj(features) + image_type)
        text = self.layernorm_embedding(self.embed_tokens(prompts) + text_type)
        x = self.drop(torch.cat([image, text], 1))
        for layer, bias in zip(self.layers, biases):
            x = layer(x, bias, visible if self.block_mask is None else self.block_mask)
        return Memory(self.layer_norm(x), positions, visible)


class Context(NamedTuple):
    """What the decoder needs beside its tokens. The lists have an entry for each layer."""

    biases: list[Tensor]
    sources: list[Tensor | KeysValues]
    cross_bias: Tensor
    visible: Tensor | None


class Decoder(Stack):
    def __init__(self, width: int, heads: int, depth: int) -> None:
        super().__init__(DecoderLayer, width, heads, depth)
        self.self_pos_q_linear, self.self_pos_k_linear = nn.Linear(width, width), nn.Linear(width, width)
        self.cross_pos_q_linear, self.cross_pos_k_linear = nn.Linear(width, width), nn.Linear(width, width)

    def context(self, memory: Memory, length: int, sources: Sequence[KeysValues] = ()) -> Context:
        """`sources` come from `project`. Without them, each layer projects the encoder's output itself."""
        positions = self.text_positions(length)
        absolute = self.absolute_bias(self.self_pos_q_linear(positions), self.self_pos_k_linear(positions))
        causal = absolute + torch.full_like(absolute, -torch.inf).triu(1)
        cross_bias = self.absolute_bias(self.cross_pos_q_linear(positions), self.cross_pos_k_linear(memory.positions))
        biases = [(causal + relative).contiguous() for relative in self.text_biases(length)]
        by_layer: list[Tensor | KeysValues] = list(sources) if sources else [memory.states] * len(biases)
        return Context(biases, by_layer, cross_bias, memory.visible)

    def project(self, memory: Memory) -> list[KeysValues]:
        layers = (layer for layer in self.layers if isinstance(layer, DecoderLayer))
        return [layer.encoder_attn.keys_values(memory.states) for layer in layers]

    def forward(self, words: Tensor, context: Context) -> Tensor:
        x = self.drop(self.layernorm_embedding(words))
        for layer, bias, source in zip(self.layers, context.biases, context.sources):
            x = layer(x, bias, source, context.cross_bias, context.visible)
        return self.layer_norm(x)

    def step(self, words: Tensor, context: Context, caches: Sequence[KeysValues], position: Tensor) -> Tensor:
        """One token a sample. The caches have their final length from the start; the causal bias hides the rest."""
        x, cross_bias = self.layernorm_embedding(words), context.cross_bias.index_select(1, position)
        for layer, bias, source, cache in zip(self.layers, context.biases, context.sources, caches):
            x = layer(x, bias.index_select(1, position), source, cross_bias, context.visible, cache, position)
        return self.layer_norm(x)


class PlainOFA(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype) -> None:
        """Takes its sizes from the weights, with which it may share memory."""
        super().__init__()

        def count(prefix: str) -> int:
            return len({name.removeprefix(prefix).partition(".")[0] for name in weights if name.startswith(prefix)})

        vocabulary_size, width = weights["encoder.embed_tokens.weight"].shape
        heads = len(weights["encoder.layers.0.self_attn.c_attn"])
        blocks = [count(f"encoder.embed_images.layer{stage}.") for stage in (1, 2, 3)]
        with torch.device("meta"):
            resnet = ResNet(blocks, len(weights["encoder.embed_images.conv1.weight"]))
            self.encoder = Encoder(width, heads, count("encoder.layers."), vocabulary_size, resnet)
            self.decoder = Decoder(width, heads, count("decoder.layers."))
        state = {name: torch.tensor(0) if "num_batches" in name else weights[name] for name in self.state_dict()}
        self.load_state_dict(state, assign=True)
        for parameter in self.parameters():
            parameter.data = parameter.data.to(device, dtype)
        self.to(device)

    def channels_last(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)

    def compile_layers(self) -> None:
        """Equal layers share their code, so this is several times quicker than compiling the whole model."""
        torch._dynamo.config.recompile_limit = 64
        for module in self.modules():
            if isinstance(module, Layer | Bottleneck):
                module.compile(dynamic=False, fullgraph=True)
        for owner, method in ((self.encoder.embed_images, "stem"), (self, "loss")):
            setattr(owner, method, torch.compile(getattr(owner, method), dynamic=False, fullgraph=True))

    def compile_for_inference(self) -> None:
        """On a CPU the weights become constants, so that the compiler folds BatchNorm and packs them for oneDNN."""
        self.token_logprobs = torch.compile(self.token_logprobs, dynamic=True, fullgraph=True)  # type: ignore[method-assign]
        if self.encoder.embed_tokens.weight.is_cuda:
            self.compile_layers()
            return
        torch._dynamo.config.recompile_limit = 64
        parts = (
            (self.encoder.embed_images, "forward"),
            (self.encoder, "forward"),
            (self.decoder, "project"),
            (self, "next_logprobs"),
        )
        for owner, method in parts:
            compiled = torch.compile(getattr(owner, method), dynamic=False, fullgraph=True)
            setattr(owner, method, torch._inductor.config.patch(freezing=True)(compiled))

    def set_dropout(self, rate: float) -> None:
        for module in self.modules():
            if isinstance(module, Dropout):
                module.set_rate(rate)

    def encode(self, images: Tensor, prompts: Tensor, visible: Tensor | None) -> Memory:
        return self.encoder(self.encoder.embed_images(images), prompts, visible)

    def teacher_force(self, context: Context, targets: Tensor) -> Tensor:
        return self.decoder(self.encoder.embed_tokens(shifted(targets)), context)

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.encoder.embed_tokens.weight).float()

    def token_logprobs(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        """hidden: [rows, width]; tokens and the result: [rows]."""
        return self.logits(hidden).log_softmax(1).gather(1, tokens[:, None])[:, 0]

    def next_logprobs(self, token: Tensor, context: Context, caches: Sequence[KeysValues], position: Tensor) -> Tensor:
        hidden = self.decoder.step(self.encoder.embed_tokens(token), context, caches, position)
        return self.logits(hidden[:, 0]).log_softmax(1)

    def loss(self, hidden: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        logits = self.logits(hidden).flatten(0, 1)
        spread = smoothing * logits.shape[1] / (logits.shape[1] - 1)  # torch smooths over the target too; OFA does not.
        return F.cross_entropy(logits, targets.flatten(), ignore_index=PAD, reduction="sum", label_smoothing=spread)

    def forward(self, batch: Batch, smoothing: float) -> Tensor:
        """The loss, summed over the target tokens."""
        context = self.decoder.context(self.encode(batch.images, batch.prompts, batch.visible), batch.targets.shape[1])
        return self.loss(self.teacher_force(context, batch.targets), batch.targets, smoothing)
