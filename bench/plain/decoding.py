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
    context = model.decoder.context(memory, max_tokens + 1, sources)
    keys, _ = sources[0]
    batch, heads, _, head_width = keys.shape
    shape = batch, heads, max_tokens + 1, head_width
    caches = [(keys.new_zeros(shape), keys.new_zeros(shape)) for _ in sources]
    token = torch.full((batch, 1), BOS, device=keys.device)
    has_ended = torch.zeros_like(token, dtype=torch.bool)
    steps = []
    for step in range(max_tokens + 1):
        position = torch.full((1,), step, device=keys.device)
        logprobs = model.next_logprobs(token, context, caches, position)
        last_banned = EOS if step == 0 else PAD  # Their ids are neighbours, so one fill bans both.
        logprobs[:, PAD : last_banned + 1].fill_(-torch.inf)
        if step == max_tokens:
            logprobs[:, :EOS].fill_(-torch.inf)
            logprobs[:, EOS + 1 :].fill_(-torch.inf)
        best, choices = logprobs.topk(2)
        token = choices[:, :1].masked_fill(has_ended, PAD)
        steps.append((token, best[:, :1].masked_fill(has_ended, 0), best[:, :1] - best[:, 1:]))
        has_ended = has_ended | (token == EOS)
    return Generated(*(torch.cat(column, 1) for column in zip(*steps)))


def score_options(model: PlainOFA, memory: Memory, sources: Sequence[KeysValues], options: Tensor) -> Tensor:
    """Teacher-forces options [batch, count, length]. A sample's options share its projected encoder output."""
    batch, count, length = options.shape
    context = model.decoder.context(memory, length, sources)
    context = context._replace(cross_bias=context.cross_bias.repeat(1, count, 1))
    hidden = model.teacher_force(context, options.flatten(0, 1))
    logprobs = model.token_logprobs(hidden.flatten(0, 1), options.flatten()).view(batch, count, length)
    return logprobs.masked_fill(options == PAD, 0).sum(2)
