"""Greedy search and option scoring with the plain OFA. Nothing here waits for the device, so it can be one graph."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bench.plain.layers import KeysValues
from bench.plain.ofa import BOS, EOS, PAD, Memory, PlainOFA


class Generated(NamedTuple):
    tokens: Tensor  # [batch, max_tokens + 1]: the answer, `</s>`, then padding
    logprobs: Tensor  # Of each token; 0 in the padding.
    margins: Tensor  # Each token's lead over the runner-up, which tells a tie from a fault when answers differ.


def greedy(model: PlainOFA, memory: Memory, sources: Sequence[KeysValues], max_tokens: int) -> Generated:
    """By OFA's rules: at least one token, never `<pad>`, and `</s>` after `max_tokens`."""
    context, keys = model.decoder.context(memory, max_tokens + 1, sources), sources[0][0]
    batch, heads, _, head_width = keys.shape
    shape = batch, heads, max_tokens + 1, head_width
    caches = [(keys.new_zeros(shape), keys.new_zeros(shape)) for _ in sources]
    token = torch.full((batch, 1), BOS, device=keys.device)
    has_ended = torch.zeros_like(token, dtype=torch.bool)
    steps = []
    for step in range(max_tokens + 1):
        position = torch.full((1,), step, device=keys.device)
        hidden = model.decoder.step(model.encoder.embed_tokens(token), context, caches, position)
        logprobs = model.logits(hidden[:, 0]).log_softmax(1)
        logprobs[:, PAD : EOS + (step == 0)].fill_(-torch.inf)
        if step == max_tokens:
            logprobs[:, :EOS].fill_(-torch.inf)
            logprobs[:, EOS + 1 :].fill_(-torch.inf)
        best, choices = logprobs.topk(2)
        token = choices[:, :1].masked_fill(has_ended, PAD)
        steps.append((token, best[:, :1].masked_fill(has_ended, 0), best[:, :1] - best[:, 1:]))
        has_ended = has_ended | (token == EOS)
    return Generated(*(torch.cat(column, 1) for column in zip(*steps)))


def score_options(model: PlainOFA, memory: Memory, options: Tensor, sources: Sequence[KeysValues] = ()) -> Tensor:
    """Teacher-forces options [batch, count, length] on a repeated encoder output, or on its repeated projections."""
    batch, count, length = options.shape

    def repeated(tensor: Tensor) -> Tensor:
        return tensor[:, None].expand(-1, count, *tensor.shape[1:]).flatten(0, 1)

    states = memory.states if sources else repeated(memory.states).contiguous()
    wide = Memory(states, memory.positions, None if memory.visible is None else repeated(memory.visible))
    context = model.decoder.context(wide, length, [(repeated(keys), repeated(values)) for keys, values in sources])
    targets = options.flatten(0, 1)
    logprobs = model.logits(model.teacher_force(context, targets)).log_softmax(2).gather(2, targets[:, :, None])
    return logprobs[:, :, 0].masked_fill(targets == PAD, 0).sum(1).view(batch, count)
