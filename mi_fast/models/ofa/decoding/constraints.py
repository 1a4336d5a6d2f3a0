"""Which tokens may come next. Each hypothesis carries one integer of state."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from mi_fast.models.ofa.decoding.tries import Tries
from mi_fast.models.ofa.tokens.vocabulary import EOS, PAD, Vocabulary


class Constraint(ABC):
    start: Tensor  # Each sample's first state.
    longest: int  # No hypothesis has more tokens than this before its `</s>`.
    codes = False

    @abstractmethod
    def restrict(self, logprobs: Tensor, history: Tensor, state: Tensor) -> Tensor:
        """`logprobs` with -inf for banned tokens, which it may overwrite there.

        `history` is [hypotheses, tokens], from `<s>`.
        """

    def advance(self, state: Tensor, tokens: Tensor) -> Tensor:
        return state


class FreeText(Constraint):
    """The state is the sample's length limit."""

    def __init__(self, limits: list[int], min_tokens: int, no_repeat_ngram: int, device: torch.device) -> None:
        self.start = torch.tensor(limits, device=device)
        self.longest = max(limits)
        self._least_limit = min(limits)
        self._min_tokens = min_tokens
        self._ngram = no_repeat_ngram

    def restrict(self, logprobs: Tensor, history: Tensor, state: Tensor) -> Tensor:
        """In place: most steps ban only one or two tokens, and a copy is a pass over the whole vocabulary."""
        length = history.shape[1] - 1
        must_end = length >= state
        ending = logprobs[:, EOS].masked_fill(~must_end & (length < self._min_tokens), -torch.inf)
        if length >= self._least_limit:
            logprobs += torch.where(must_end, -torch.inf, 0.0)[:, None]
        if 0 < self._ngram <= history.shape[1]:
            ngrams = history.unfold(1, self._ngram, 1)
            repeats = (ngrams[:, :, :-1] == ngrams[:, -1:, 1:]).all(2)
            logprobs.scatter_(1, torch.where(repeats, ngrams[:, :, -1], PAD), -torch.inf)
        logprobs[:, PAD] = -torch.inf
        logprobs[:, EOS] = ending
        return logprobs


class BoxGrammar(Constraint):
    """Whole boxes with x0 < x1 and y0 < y1, inside the picture. The state is the most boxes that a sample may give."""

    def __init__(
        self, most_boxes: list[int], may_be_empty: bool, vocabulary: Vocabulary, last_bin: int, device: torch.device
    ) -> None:
        self.start, self.longest = torch.tensor(most_boxes, device=device), 4 * max(most_boxes)
        self._may_be_empty = may_be_empty
        self._ids = torch.arange(vocabulary.size, device=device)
        self._first, self._last = vocabulary.first_bin, vocabulary.first_bin + last_bin

    def restrict(self, logprobs: Tensor, history: Tensor, state: Tensor) -> Tensor:
        boxes, coordinate = divmod(history.shape[1] - 1, 4)
        if coordinate < 2:
            allowed = (self._ids >= self._first) & (self._ids < self._last) & (boxes < state[:, None])
        else:
            allowed = (self._ids > history[:, -2, None]) & (self._ids <= self._last)
        allowed[:, EOS] = coordinate == 0 and (boxes > 0 or self._may_be_empty)
        return logprobs.masked_fill(~allowed, -torch.inf)


class CodeGrid(Constraint):
    """Exactly `count` image codes."""

    codes = True

    def __init__(self, samples: int, count: int, vocabulary: Vocabulary, device: torch.device) -> None:
        self.start, self.longest = torch.zeros(samples, dtype=torch.long, device=device), count
        self._codes = slice(vocabulary.first_code, vocabulary.first_bin)

    def restrict(self, logprobs: Tensor, history: Tensor, state: Tensor) -> Tensor:
        kept = self._codes if history.shape[1] <= self.longest else slice(EOS, EOS + 1)
        allowed = torch.full_like(logprobs, -torch.inf)
        allowed[:, kept] = logprobs[:, kept]
        return allowed


class OptionTrie(Constraint):
    """One of the sample's options. The state is a node."""

    def __init__(self, tries: Tries, renormalise: bool, codes: bool = False) -> None:
        self._tries, self._renormalise, self.codes = tries, renormalise, codes
        self.start, self.longest = tries.starts[:-1].long(), tries.paths.shape[1] - 1

    def _edges(self, nodes: Tensor) -> Tensor:
        """[hypotheses, most edges]. A node with fewer repeats its last one."""
        first, end = self._tries.first_edges[nodes], self._tries.first_edges[nodes + 1]
        return torch.minimum(
            first[:, None] + torch.arange(self._tries.most_edges, device=nodes.device), end[:, None] - 1
        )

    def restrict(self, logprobs: Tensor, history: Tensor, state: Tensor) -> Tensor:
        tokens = self._tries.edge_tokens[self._edges(state)]
        allowed = torch.full_like(logprobs, -torch.inf).scatter_(1, tokens, logprobs.gather(1, tokens))
        return allowed.log_softmax(1) if self._renormalise else allowed

    def advance(self, state: Tensor, tokens: Tensor) -> Tensor:
        edges = self._edges(state)
        taken = edges.gather(1, (self._tries.edge_tokens[edges] == tokens[:, None]).int().argmax(1, keepdim=True))
        return self._tries.edge_children[taken[:, 0]].clamp(min=0)  # Dead hypotheses only need some valid node.
