"""Beam search by OFA's rules. Greedy search and sampling are a beam of one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.decoding.constraints import Constraint
from mi_fast.models.ofa.decoding.tree_decoder import TreeDecoder
from mi_fast.models.ofa.network.cross_attention import PaddedMemory
from mi_fast.models.ofa.network.encoder import Memory
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS
from mi_fast.runtime.errors import UserError

NOT_FINITE = "the model's output is not finite: its weights hold NaN, or overflow in this precision"

_FIRST_POOL_STEPS = 16  # The pool doubles when it is full.
_WORTH_SHRINKING = 0.75  # Dropping finished samples copies the encoder's output, so it waits until this share is left.

Step = Callable[..., tuple[Tensor, Tensor]]


class Hypothesis(NamedTuple):
    tokens: list[int]  # With the final `</s>`.
    score: float  # What the search maximised.
    logprob: float  # Under the full-vocabulary softmax, not divided by length.


class _Beams(NamedTuple):
    """Every field is [samples, beam, ...]."""

    history: Tensor
    paths: Tensor  # The pool rows of those tokens of `history` that have been decoded.
    state: Tensor
    score: Tensor
    logprob: Tensor


class _Candidates(NamedTuple):
    """Each sample's best continuations, best first. Every field is [samples, 2 x beam], as up to half may end here."""

    score: Tensor
    logprob: Tensor
    parent: Tensor
    token: Tensor


def _keep_one_sample(allowed: Tensor, uniform: Tensor, settings: Decoding) -> Tensor:
    """Bans all tokens but the one at `uniform` in the cumulative distribution."""
    vocabulary_size = allowed.shape[1]
    values, tokens = allowed.topk(min(settings.top_k or vocabulary_size, vocabulary_size))
    weights = (values / settings.temperature).softmax(1)
    weights = weights * (weights.cumsum(1) - weights < settings.top_p)
    # Summed in the order of the ids, so that rounding which swaps two near-equal tokens changes nothing.
    cumulative = torch.zeros_like(allowed, dtype=torch.float64).scatter_(1, tokens, weights.double()).cumsum(1)
    chosen = (cumulative <= uniform[:, None] * cumulative[:, -1:]).sum(1, keepdim=True).clamp(max=vocabulary_size - 1)
    return torch.full_like(allowed, -torch.inf).scatter_(1, chosen, allowed.gather(1, chosen))


class _Search:
    """The state of one batch's search. A slot is a sample's place among those that are still decoded."""

    def __init__(
        self,
        decoder: TreeDecoder,
        memory: Memory,
        constraint: Constraint,
        settings: Decoding,
        seeds: Sequence[int],
        graphed_step: Step | None,
    ) -> None:
        self.decoder = decoder
        self.memory = memory
        self.constraint = constraint
        self.settings = settings
        self.graphed_step = graphed_step
        self.device = memory.states.device
        self.steps = constraint.longest + 1
        self.uniforms = np.array([np.random.default_rng(seed).random(self.steps) for seed in seeds])

        samples, beam = len(constraint.start), settings.beam
        self.sample_of_slot = list(range(samples))
        self.finished: list[list[Hypothesis]] = [[] for _ in range(samples)]
        self.padded_memory = PaddedMemory.of(memory)
        self.pool = decoder.empty_pool(_FIRST_POOL_STEPS * samples * beam)
        self.used_rows = 0
        # All beams start alike, so only the first may have candidates.
        first_only = F.pad(torch.zeros(samples, 1, device=self.device), (0, beam - 1), value=-torch.inf)
        self.beams = _Beams(
            history=torch.full((samples, beam, 1), BOS, device=self.device),
            paths=torch.zeros(samples, beam, 0, dtype=torch.int32, device=self.device),
            state=constraint.start[:, None].expand(-1, beam),
            score=first_only,
            logprob=first_only,
        )

    def run(self) -> list[Hypothesis]:
        for step in range(self.steps):
            candidates = self._candidates(self._decode(step), step)
            going = self._collect_finished(candidates)
            if not going:
                break
            self._advance(candidates)
            # A graph needs its shapes to stay as they are.
            if not self.graphed_step and len(going) <= _WORTH_SHRINKING * len(self.sample_of_slot):
                self._keep_slots(going)
        if not all(self.finished):  # The model gave `</s>` no probability at all.
            raise UserError(NOT_FINITE)
        return [max(hypotheses, key=lambda hypothesis: hypothesis.score) for hypotheses in self.finished]

    def _claim_rows(self, count: int) -> Tensor:
        if self.used_rows + count > self.pool.shape[1]:
            self.pool = torch.cat([self.pool, torch.zeros_like(self.pool)], 1)
        self.used_rows += count
        return torch.arange(self.used_rows - count, self.used_rows, device=self.device)

    def _decode(self, step: int) -> Tensor:
        """The next token's log-probabilities, [slots x beam, vocabulary]."""
        # Only as many positions as the answers have reached: most end long before their limit.
        space, cross_bias = self.decoder.prepare(self.memory, step + 1, self.constraint.codes)
        ids = self.beams.history[:, :, -1]
        own_rows = self._claim_rows(ids.numel())
        self.beams = self.beams._replace(paths=torch.cat([self.beams.paths, own_rows.view(*ids.shape, 1).int()], 2))
        paths = self.beams.paths.flatten(0, 1)
        if self.graphed_step:
            paths = F.pad(paths, (0, space.text + space.codes - paths.shape[1]), value=-1)
        run_step = self.graphed_step or self.decoder.step
        logprobs, self.pool = run_step(
            ids.flatten(), own_rows, paths, self.pool, self.padded_memory, cross_bias[:, step], space
        )
        return logprobs

    def _slots(self) -> Tensor:
        """[slots, 1], for indexing with each slot's own beams."""
        return torch.arange(len(self.sample_of_slot), device=self.device)[:, None]

    def _candidates(self, logprobs: Tensor, step: int) -> _Candidates:
        beams, beam, slots = self.beams, self.settings.beam, self._slots()
        allowed = self.constraint.restrict(logprobs, beams.history.flatten(0, 1), beams.state.flatten())
        if self.settings.sample:
            uniform = torch.from_numpy(self.uniforms[self.sample_of_slot, step]).to(self.device)
            allowed = _keep_one_sample(allowed, uniform, self.settings)
        gains, tokens = allowed.topk(2 * beam)
        score, choice = (gains + beams.score.view(-1, 1)).view(len(slots), -1).topk(2 * beam)
        parent = choice // (2 * beam)
        token = tokens.view(len(slots), -1)[slots, choice]
        logprob = beams.logprob[slots, parent] + logprobs[slots * beam + parent, token]
        return _Candidates(score, logprob, parent, token)

    def _collect_finished(self, candidates: _Candidates) -> list[int]:
        """Stores the hypotheses that end here, and returns the slots whose search goes on."""
        beam = self.settings.beam
        on_host = torch.stack([field.double() for field in candidates]).cpu().numpy()  # One wait for the device.
        if np.isnan(on_host).any():
            raise UserError(NOT_FINITE)
        score, logprob, parent, token = on_host
        is_real = np.isfinite(score)
        ends = token == EOS

        endings = np.argwhere((is_real & ends)[:, :beam])
        histories = self.beams.history[:, :, 1:].tolist() if len(endings) else []
        for slot, rank in endings:
            finished = self.finished[self.sample_of_slot[slot]]
            if len(finished) < beam:
                tokens = [*histories[slot][int(parent[slot, rank])], EOS]
                normalised = score[slot, rank].item() / len(tokens) ** self.settings.length_penalty
                finished.append(Hypothesis(tokens, normalised, logprob[slot, rank].item()))

        can_go_on = (is_real & ~ends).any(1)
        return [
            slot
            for slot, sample in enumerate(self.sample_of_slot)
            if can_go_on[slot] and len(self.finished[sample]) < beam
        ]

    def _advance(self, candidates: _Candidates) -> None:
        """The best candidates that do not end become the beams."""
        beams, slots = self.beams, self._slots()
        kept = (candidates.token == EOS).int().argsort(dim=1, stable=True)[:, : self.settings.beam]
        score, logprob, parent, token = (field.gather(1, kept) for field in candidates)
        state = self.constraint.advance(beams.state[slots, parent].flatten(), token.flatten())
        self.beams = _Beams(
            history=torch.cat([beams.history[slots, parent], token[:, :, None]], 2),
            paths=beams.paths[slots, parent],
            state=state.view_as(token),
            score=score.masked_fill(token == EOS, -torch.inf),
            logprob=logprob,
        )

    def _keep_slots(self, slots: list[int]) -> None:
        self.beams = _Beams(*(field[slots] for field in self.beams))
        self.padded_memory = PaddedMemory(*(field[slots] for field in self.padded_memory))
        self.sample_of_slot = [self.sample_of_slot[slot] for slot in slots]


def search(
    decoder: TreeDecoder,
    memory: Memory,
    constraint: Constraint,
    settings: Decoding,
    seeds: Sequence[int] = (),
    graphed_step: Step | None = None,
) -> list[Hypothesis]:
    """The best hypothesis of each sample. Sampling draws from each sample's own seed."""
    return _Search(decoder, memory, constraint, settings, seeds, graphed_step).run()
