"""Beam search by OFA's rules. Greedy search and sampling are a beam of one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.batches.packing import power_of_two
from mi_fast.models.ofa.decoding.constraints import Constraint
from mi_fast.models.ofa.decoding.priming import after_ancestors
from mi_fast.models.ofa.decoding.tree_decoder import TreeDecoder
from mi_fast.models.ofa.network.cross_attention import PaddedMemory
from mi_fast.models.ofa.network.encoder import Memory
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS
from mi_fast.models.token_sampling import NOT_FINITE, keep_one_sample
from mi_fast.runtime.errors import UserError

_FIRST_POOL_STEPS = 16  # The pool doubles when it is full.
_WORTH_SHRINKING = 0.75  # Dropping finished samples copies the encoder's output, so it waits until this share is left.

Step = Callable[..., tuple[Tensor, Tensor]]


class Hypothesis(NamedTuple):
    tokens: list[int]  # With the final `</s>`.
    score: float  # What the search maximised.
    logprob: float  # Under the full-vocabulary softmax, not divided by length.


class _Beams(NamedTuple):
    """Every field is [samples, beam, ...]."""

    history: Tensor  # The tokens so far, from `<s>`.
    paths: Tensor  # The pool rows of those tokens of `history` that have been decoded.
    state: Tensor  # The constraint's.
    score: Tensor  # What the search maximises, not yet divided by length. -inf marks a dead beam.
    logprob: Tensor


class _Candidates(NamedTuple):
    """Each sample's best continuations, best first. Every field is [samples, 2 x beam], as up to half may end here."""

    score: Tensor
    logprob: Tensor
    parent: Tensor  # The beam that it continues.
    token: Tensor


def _first_beams(constraint: Constraint, beam: int, device: torch.device) -> _Beams:
    samples = len(constraint.start)
    # All beams start alike, so only the first may have candidates.
    first_only = F.pad(torch.zeros(samples, 1, device=device), (0, beam - 1), value=-torch.inf)
    return _Beams(
        history=torch.full((samples, beam, 1), BOS, device=device),
        paths=torch.zeros(samples, beam, 0, dtype=torch.int32, device=device),
        state=constraint.start[:, None].expand(-1, beam),
        score=first_only,
        logprob=first_only,
    )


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
        # For sampling: [samples, steps], drawn ahead so that a sample's draws do not depend on its batch.
        self.uniforms = np.array([np.random.default_rng(seed).random(self.steps) for seed in seeds])

        samples = len(constraint.start)
        self.sample_of_slot = list(range(samples))
        self.finished: list[list[Hypothesis]] = [[] for _ in range(samples)]
        self.padded_memory = PaddedMemory.of(memory)
        self.pool = decoder.empty_pool(_FIRST_POOL_STEPS * samples * settings.beam)
        self.used_rows = 0
        self.beams = _first_beams(constraint, settings.beam, self.device)
        self.primed = decoder.read_primers(memory) if memory.primers and not constraint.codes else None
        if self.primed:
            self.used_rows = self.primed.pool.shape[1]
            # Rounded up, so that the pool's shapes recur under graphs.
            room = power_of_two(self.used_rows, least=1) - self.used_rows
            self.pool = torch.cat([self.primed.pool, decoder.empty_pool(room), self.pool], dim=1)

    def run(self) -> list[Hypothesis]:
        for step in range(self.steps):
            logprobs = self._decode(step)
            candidates = self._candidates(logprobs, step)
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
        """The next free rows of the pool of keys and values."""
        if self.used_rows + count > self.pool.shape[1]:
            self.pool = torch.cat([self.pool, torch.zeros_like(self.pool)], dim=1)
        self.used_rows += count
        return torch.arange(self.used_rows - count, self.used_rows, device=self.device)

    def _decode(self, step: int) -> Tensor:
        """The next token's log-probabilities, [slots x beam, vocabulary]."""
        ids = self.beams.history[:, :, -1]
        own_rows = self._claim_rows(ids.numel())
        paths = torch.cat([self.beams.paths, own_rows.view(*ids.shape, 1).int()], dim=2)
        self.beams = self.beams._replace(paths=paths)
        positions: Tensor | int = step
        if self.primed:
            paths = after_ancestors(self.primed.ancestors, paths)
            positions = self.primed.depths + step
            if step == 0:
                ids = self.primed.last_ids[:, None].expand_as(ids)
        paths = paths.flatten(0, 1)

        # Only as many positions as the answers have reached: most end long before their limit.
        space, cross_bias = self.decoder.prepare(self.memory, paths.shape[1], self.constraint.codes)
        if self.graphed_step:  # Padded to the longest path in this space, so that the shape recurs.
            paths = F.pad(paths, (0, space.text + space.codes - paths.shape[1]), value=-1)
        run_step = self.graphed_step or self.decoder.step
        logprobs, self.pool = run_step(
            ids.flatten(), own_rows, paths, self.pool, self.padded_memory, cross_bias[:, positions], space
        )
        return logprobs

    def _slots(self) -> Tensor:
        """[slots, 1], for indexing with each slot's own beams."""
        return torch.arange(len(self.sample_of_slot), device=self.device)[:, None]

    def _candidates(self, logprobs: Tensor, step: int) -> _Candidates:
        beams = self.beams
        slots = self._slots()
        allowed = self.constraint.restrict(logprobs, beams.history.flatten(0, 1), beams.state.flatten())
        if self.settings.sample:
            uniform = torch.from_numpy(self.uniforms[self.sample_of_slot, step]).to(self.device)
            allowed = keep_one_sample(allowed, uniform, self.settings)

        # First each beam's best tokens, and then the best of those over all of a sample's beams.
        count = 2 * self.settings.beam
        gains, tokens = allowed.topk(count)
        totals = gains + beams.score.view(-1, 1)
        score, choice = totals.view(len(slots), -1).topk(count)
        parent = choice // count
        token = tokens.view(len(slots), -1)[slots, choice]
        parent_row = slots * self.settings.beam + parent
        logprob = beams.logprob[slots, parent] + logprobs[parent_row, token]
        return _Candidates(score=score, logprob=logprob, parent=parent, token=token)

    def _collect_finished(self, candidates: _Candidates) -> list[int]:
        """Stores the hypotheses that end here, and returns the slots whose search goes on."""
        beam = self.settings.beam
        on_host = torch.stack([field.double() for field in candidates]).cpu().numpy()  # One wait for the device.
        if np.isnan(on_host).any():
            raise UserError(NOT_FINITE)
        score, logprob, parent, token = on_host
        is_real = np.isfinite(score)
        ends = token == EOS

        # By OFA's rule, a candidate may end only if it is among the best `beam`.
        endings = np.argwhere((is_real & ends)[:, :beam])
        histories = self.beams.history[:, :, 1:].tolist() if len(endings) else []
        for slot, place in endings:
            finished = self.finished[self.sample_of_slot[slot]]
            if len(finished) < beam:
                history = histories[slot][int(parent[slot, place])]
                tokens = [*history, EOS]
                normalised = score[slot, place].item() / len(tokens) ** self.settings.length_penalty
                finished.append(Hypothesis(tokens, score=normalised, logprob=logprob[slot, place].item()))

        can_go_on = (is_real & ~ends).any(axis=1)
        return [
            slot
            for slot, sample in enumerate(self.sample_of_slot)
            if can_go_on[slot] and len(self.finished[sample]) < beam
        ]

    def _advance(self, candidates: _Candidates) -> None:
        """The best candidates that do not end become the beams."""
        beams = self.beams
        slots = self._slots()
        endings_last = (candidates.token == EOS).int().argsort(dim=1, stable=True)
        places = endings_last[:, : self.settings.beam]
        kept = _Candidates(*(field.gather(1, places) for field in candidates))
        state = self.constraint.advance(beams.state[slots, kept.parent].flatten(), kept.token.flatten())
        self.beams = _Beams(
            history=torch.cat([beams.history[slots, kept.parent], kept.token[:, :, None]], dim=2),
            paths=beams.paths[slots, kept.parent],
            state=state.view_as(kept.token),
            score=kept.score.masked_fill(kept.token == EOS, -torch.inf),
            logprob=kept.logprob,
        )

    def _keep_slots(self, slots: list[int]) -> None:
        self.beams = _Beams(*(field[slots] for field in self.beams))
        self.padded_memory = PaddedMemory(*(field[slots] for field in self.padded_memory))
        self.primed = self.primed.of_slots(slots) if self.primed else None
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
