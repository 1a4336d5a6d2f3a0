"""Beam search by OFA's rules. Greedy search and sampling are a beam of one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.data.packing import power_of_two
from mi_fast.decoding.constraints import Constraint
from mi_fast.decoding.settings import Decoding
from mi_fast.decoding.tree_decoder import TreeDecoder
from mi_fast.model.cross_attention import PaddedMemory
from mi_fast.model.encoder import Memory
from mi_fast.runtime.errors import UserError
from mi_fast.tokens.vocabulary import BOS, EOS

NOT_FINITE = "the model's output is not finite: its weights hold NaN, or overflow in this precision"


class Hypothesis(NamedTuple):
    tokens: list[int]  # With the final `</s>`.
    score: float  # What the search maximised.
    logprob: float  # Under the full-vocabulary softmax, not divided by length.


class _Beams(NamedTuple):
    """Every field is [samples, beam, ...]."""

    history: Tensor
    paths: Tensor  # The pool rows of `history`, but for its last token.
    state: Tensor
    score: Tensor
    logprob: Tensor


def _keep_one_sample(allowed: Tensor, uniform: Tensor, settings: Decoding) -> Tensor:
    """Bans all tokens but the one at `uniform` in the cumulative distribution."""
    count = min(settings.top_k or allowed.shape[1], allowed.shape[1])
    values, tokens = allowed.topk(count)
    weights = (values / settings.temperature).softmax(1)
    weights = weights * (weights.cumsum(1) - weights < settings.top_p)
    # Summed in the order of the ids, so that rounding which swaps two near-equal tokens changes nothing.
    cumulative = torch.zeros_like(allowed, dtype=torch.float64).scatter_(1, tokens, weights.double()).cumsum(1)
    chosen = (cumulative <= uniform[:, None] * cumulative[:, -1:]).sum(1, keepdim=True).clamp(max=allowed.shape[1] - 1)
    return torch.full_like(allowed, -torch.inf).scatter_(1, chosen, allowed.gather(1, chosen))


def search(
    decoder: TreeDecoder,
    memory: Memory,
    constraint: Constraint,
    settings: Decoding,
    seeds: Sequence[int] = (),
    graphed_step: Callable[..., tuple[Tensor, Tensor]] | None = None,
) -> list[Hypothesis]:
    """The best hypothesis of each sample. Sampling draws from each sample's own seed."""
    device, beam, samples = memory.states.device, settings.beam, len(constraint.start)
    steps = constraint.longest + 1
    space, cross_bias = decoder.prepare(memory, steps, constraint.codes)
    padded = PaddedMemory.of(memory)
    uniforms = np.array([np.random.default_rng(seed).random(steps) for seed in seeds]) if settings.sample else None

    first_only = F.pad(torch.zeros(samples, 1, device=device), (0, beam - 1), value=-torch.inf)
    history = torch.full((samples, beam, 1), BOS, device=device)
    beams = _Beams(history, history[:, :, :0].int(), constraint.start[:, None].expand(-1, beam), first_only, first_only)
    pool, used = decoder.empty_pool(16 * samples * beam), 0
    live = list(range(samples))
    finished: list[list[Hypothesis]] = [[] for _ in live]

    for step in range(steps):
        rows = len(live) * beam
        if used + rows > pool.shape[1]:
            pool = torch.cat([pool, torch.zeros_like(pool)], 1)
        own_rows, used = torch.arange(used, used + rows, device=device), used + rows
        paths = torch.cat([beams.paths, own_rows.view(-1, beam, 1).int()], 2)
        width = min(power_of_two(step + 1, 16), space.text + space.codes) if graphed_step else step + 1
        wide_paths = F.pad(paths.flatten(0, 1), (0, width - step - 1), value=-1)
        history = beams.history.flatten(0, 1)
        inputs = history[:, -1], own_rows, wide_paths, pool, padded, cross_bias[:, step], space
        logprobs, pool = (graphed_step or decoder.step)(*inputs)

        allowed = constraint.restrict(logprobs, history, beams.state.flatten())
        if uniforms is not None:
            allowed = _keep_one_sample(allowed, torch.from_numpy(uniforms[live, step]).to(device), settings)
        # Twice the beam, since up to half of the candidates end here.
        gains, candidates = allowed.topk(2 * beam)
        score, choice = (gains + beams.score.view(-1, 1)).view(len(live), -1).topk(2 * beam)
        sample = torch.arange(len(live), device=device)[:, None]
        parent, token = choice // (2 * beam), candidates.view(len(live), -1)[sample, choice]
        logprob = beams.logprob[sample, parent] + logprobs[sample * beam + parent, token]

        on_host = torch.stack([score.double(), logprob.double(), parent.double(), token.double()]).cpu().numpy()
        if np.isnan(on_host).any():
            raise UserError(NOT_FINITE)
        is_real, ends = np.isfinite(on_host[0]), on_host[3] == EOS
        if len(ending := np.argwhere((is_real & ends)[:, :beam])):
            histories = beams.history[:, :, 1:].tolist()
            for slot, rank in ending:
                total, exact, from_beam, _ = on_host[:, slot, rank].tolist()
                if len(finished[live[slot]]) < beam:
                    tokens = [*histories[slot][int(from_beam)], EOS]
                    finished[live[slot]].append(
                        Hypothesis(tokens, total / len(tokens) ** settings.length_penalty, exact)
                    )
        can_go_on = (is_real & ~ends).any(1)
        going = [slot for slot, index in enumerate(live) if can_go_on[slot] and len(finished[index]) < beam]
        if not going:
            break

        kept = sample, (token == EOS).int().argsort(dim=1, stable=True)[:, :beam]
        parent, token, score = parent[kept], token[kept], score[kept].masked_fill(token[kept] == EOS, -torch.inf)
        state = constraint.advance(beams.state[sample, parent].flatten(), token.flatten()).view_as(token)
        history = torch.cat([beams.history[sample, parent], token[:, :, None]], 2)
        beams = _Beams(history, paths[sample, parent], state, score, logprob[kept])
        if not graphed_step and len(going) <= 0.75 * len(live):  # Worth a copy of the encoder's output.
            beams = _Beams(*(field[going] for field in beams))
            padded, live = PaddedMemory(*(field[going] for field in padded)), [live[slot] for slot in going]
    return [max(hypotheses, key=lambda hypothesis: hypothesis.score) for hypotheses in finished]
