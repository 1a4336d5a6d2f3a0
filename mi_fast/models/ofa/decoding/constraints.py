"""Which tokens may come next. Each hypothesis carries one integer of state."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from mi_fast.models.ofa.decoding.tries import Tries
from mi_fast.models.ofa.tokens.vocabulary import EOS, PAD, Vocabulary

TOKENS_PER_BOX = 4  # x0, y0, x1, y1


class Constraint(ABC):
    start: Tensor  # Each sample's first state.
    longest: int  # No hypothesis has more tokens than this before its `</s>`.
    codes = False  # Whether the tokens are image codes, which have positions of their own.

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
        is_too_short = ~must_end & (length < self._min_tokens)
        ending = logprobs[:, EOS].masked_fill(is_too_short, -torch.inf)  # Set aside, since no other ban applies to it.
        if length >= self._least_limit:
            logprobs += torch.where(must_end, -torch.inf, 0.0)[:, None]
        if 0 < self._ngram <= history.shape[1]:
            logprobs.scatter_(1, self._repeating_tokens(history), -torch.inf)
        logprobs[:, PAD] = -torch.inf
        logprobs[:, EOS] = ending
        return logprobs

    def _repeating_tokens(self, history: Tensor) -> Tensor:
        """[hypotheses, n-grams so far]: the token that would repeat each n-gram, or PAD if none would."""
        ngrams = history.unfold(dimension=1, size=self._ngram, step=1)
        beginnings = ngrams[:, :, :-1]
        latest_tokens = ngrams[:, -1:, 1:]
        has_begun_again = (beginnings == latest_tokens).all(dim=2)
        return torch.where(has_begun_again, ngrams[:, :, -1], PAD)


class BoxGrammar(Constraint):
    """Whole boxes with x0 < x1 and y0 < y1, inside the picture. The state is the most boxes that a sample may give."""

    def __init__(
        self, most_boxes: list[int], may_be_empty: bool, vocabulary: Vocabulary, last_bin: int, device: torch.device
    ) -> None:
        self.start = torch.tensor(most_boxes, device=device)
        self.longest = TOKENS_PER_BOX * max(most_boxes)
        self._may_be_empty = may_be_empty
        self._ids = torch.arange(vocabulary.size, device=device)
        self._first_id = vocabulary.first_bin
        self._last_id = vocabulary.first_bin + last_bin

    def restrict(self, logprobs: Tensor, history: Tensor, state: Tensor) -> Tensor:
        boxes, coordinate = divmod(history.shape[1] - 1, TOKENS_PER_BOX)
        if coordinate < 2:  # x0 or y0, which must leave a bin for x1 or y1.
            may_add_box = boxes < state[:, None]
            allowed = (self._ids >= self._first_id) & (self._ids < self._last_id) & may_add_box
        else:
            lower_bound = history[:, -2, None]  # x0 for x1, and y0 for y1.
            allowed = (self._ids > lower_bound) & (self._ids <= self._last_id)
        allowed[:, EOS] = coordinate == 0 and (boxes > 0 or self._may_be_empty)
        return logprobs.masked_fill(~allowed, -torch.inf)


class CodeGrid(Constraint):
    """Exactly `count` image codes."""

    codes = True

    def __init__(self, samples: int, count: int, vocabulary: Vocabulary, device: torch.device) -> None:
        self.start = torch.zeros(samples, dtype=torch.long, device=device)
        self.longest = count
        self._code_ids = slice(vocabulary.first_code, vocabulary.first_bin)

    def restrict(self, logprobs: Tensor, history: Tensor, state: Tensor) -> Tensor:
        is_complete = history.shape[1] > self.longest
        kept = slice(EOS, EOS + 1) if is_complete else self._code_ids
        allowed = torch.full_like(logprobs, -torch.inf)
        allowed[:, kept] = logprobs[:, kept]
        return allowed


class OptionTrie(Constraint):
    """One of the sample's options. The state is a node."""

    def __init__(self, tries: Tries, renormalise: bool, codes: bool = False) -> None:
        self.start = tries.starts[:-1].long()  # The roots.
        self.longest = tries.paths.shape[1] - 1
        self.codes = codes
        self._tries = tries
        self._renormalise = renormalise

    def _edges(self, nodes: Tensor) -> Tensor:
        """[hypotheses, most edges]. A node with fewer repeats its last one."""
        first = self._tries.first_edges[nodes]
        last = self._tries.first_edges[nodes + 1] - 1
        offsets = torch.arange(self._tries.most_edges, device=nodes.device)
        return torch.minimum(first[:, None] + offsets, last[:, None])

    def restrict(self, logprobs: Tensor, history: Tensor, state: Tensor) -> Tensor:
        tokens = self._tries.edge_tokens[self._edges(state)]
        allowed = torch.full_like(logprobs, -torch.inf)
        allowed.scatter_(1, tokens, logprobs.gather(1, tokens))
        return allowed.log_softmax(dim=1) if self._renormalise else allowed

    def advance(self, state: Tensor, tokens: Tensor) -> Tensor:
        edges = self._edges(state)
        has_token = self._tries.edge_tokens[edges] == tokens[:, None]
        place = has_token.int().argmax(dim=1, keepdim=True)
        taken = edges.gather(1, place)[:, 0]
        return self._tries.edge_children[taken].clamp(min=0)  # Dead hypotheses only need some valid node.
