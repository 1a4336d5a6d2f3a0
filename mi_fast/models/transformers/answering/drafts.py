"""An answer that is being generated, and the rules for its next token."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mi_fast.models.decoding import Decoding
from mi_fast.models.token_sampling import NOT_FINITE, keep_one_sample
from mi_fast.models.transformers.chat_template import Ids
from mi_fast.runtime.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What holds for all answers of a job."""

    decoding: Decoding
    stop_ids: Ids
    banned_ids: Ids  # Those that stand for a picture.


@dataclass(eq=False, kw_only=True)
class Draft:
    rules: Rules
    limit: int  # The most tokens.
    choices: Sequence[Ids] = ()  # If there are any, the answer is one of them.
    seed: int = 0
    tokens: Ids = ()
    logprob: float = 0.0  # Under the softmax over the whole vocabulary.
    _random: np.random.Generator | None = field(default=None, init=False)

    @property
    def has_ended(self) -> bool:
        return bool(self.tokens) and self.tokens[-1] in self.rules.stop_ids

    @property
    def is_finished(self) -> bool:
        return self.has_ended or len(self.tokens) >= self.limit

    def uniform(self) -> float:
        """The next of its own random numbers, so that a sampled answer does not depend on its batch."""
        self._random = self._random or np.random.default_rng(self.seed)
        return self._random.random()

    def allowed_after(self, tokens: Ids) -> list[int]:
        """For a draft with choices. Nothing follows tokens that begin none of them, as a dead beam's do."""
        length = len(tokens)
        return list({choice[length] for choice in self.choices if len(choice) > length and choice[:length] == tokens})

    def banned_after(self, tokens: Ids) -> list[int]:
        """For a draft without choices."""
        decoding = self.rules.decoding
        banned = list(self.rules.banned_ids)
        if len(tokens) < decoding.min_tokens:
            banned += self.rules.stop_ids
        if size := decoding.no_repeat_ngram:
            latest = tokens[len(tokens) - size + 1 :]
            starts = range(len(tokens) - size + 1)
            banned += [tokens[start + size - 1] for start in starts if tokens[start : start + size - 1] == latest]
        return banned


def restricted(logprobs: Tensor, drafts: Sequence[Draft], histories: Sequence[Ids]) -> Tensor:
    """`logprobs` [drafts, vocabulary], with -inf for each token that may not follow that history."""
    banned: list[tuple[int, int]] = []
    allowed: list[tuple[int, int]] = []
    for row, (draft, tokens) in enumerate(zip(drafts, histories, strict=True)):
        if draft.choices:
            allowed += [(row, token) for token in draft.allowed_after(tokens)]
        else:
            banned += [(row, token) for token in draft.banned_after(tokens) if token < logprobs.shape[1]]

    def cells(pairs: list[tuple[int, int]]) -> tuple[Tensor, ...]:
        return torch.tensor(pairs, dtype=torch.long, device=logprobs.device).view(-1, 2).unbind(1)

    scores = logprobs.clone()
    scores[cells(banned)] = -torch.inf
    if constrained := [row for row, draft in enumerate(drafts) if draft.choices]:
        scores[constrained] = -torch.inf
        scores[cells(allowed)] = logprobs[cells(allowed)]
        if drafts[0].rules.decoding.renormalise:
            scores[constrained] = scores[constrained].log_softmax(dim=1).nan_to_num(nan=-torch.inf, neginf=-torch.inf)
    return scores


def advance(drafts: Sequence[Draft], logprobs: Tensor) -> None:
    """Adds a token to each draft: the best that is allowed, or a sampled one."""
    decoding = drafts[0].rules.decoding
    scores = restricted(logprobs, drafts, [draft.tokens for draft in drafts])
    if decoding.sample:
        uniform = torch.tensor([draft.uniform() for draft in drafts], dtype=torch.float64, device=scores.device)
        scores = keep_one_sample(scores, uniform, decoding)
    tokens = scores.argmax(dim=1, keepdim=True)
    gains = logprobs.gather(1, tokens)
    for draft, (token, gain) in zip(drafts, torch.cat([tokens.double(), gains.double()], dim=1).tolist()):
        if not np.isfinite(gain):
            raise UserError(NOT_FINITE)
        draft.tokens += (int(token),)
        draft.logprob += gain
