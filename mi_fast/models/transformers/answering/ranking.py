"""Exact log-probabilities of options. They hang below their prompt as a trie, so that a beginning is run once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mi_fast.models.token_sampling import NOT_FINITE
from mi_fast.models.transformers.answering.forest import Forest, Node
from mi_fast.models.transformers.answering.questions import Question
from mi_fast.runtime.errors import UserError

_NODES_PER_PASS = 512  # Each has logits over the whole vocabulary.
_OPTIONS_PER_TURN = 16  # Of one question that wants only the best, before the bounds are looked at again.


class _Ranking:
    """One question's options, the likeliest first token first. No option is likelier than its first token."""

    def __init__(self, question: Question, prompt_end: Node, first_logprobs: np.ndarray) -> None:
        self.prompt_end = prompt_end
        self.options = question.options
        self.bounds = first_logprobs.astype(np.float64)
        self.logprobs = question.option_logprobs = np.full(len(self.options), -np.inf)
        self._top = question.top if question.top and question.top < len(self.options) else None
        # Reversed, to be taken from the end. Options that begin alike are neighbours, and so mostly share a pass.
        order = sorted(range(len(self.options)), key=lambda index: (-self.bounds[index], self.options[index]))
        self.waiting = order[::-1]

    @property
    def turn(self) -> int:
        return len(self.options) if self._top is None else max(self._top, _OPTIONS_PER_TURN)

    def drop_hopeless(self) -> None:
        if self._top is not None:
            to_beat = np.partition(self.logprobs, -self._top)[-self._top]
            self.waiting = [index for index in self.waiting if self.bounds[index] >= to_beat]


def _require_finite(logprobs: np.ndarray) -> np.ndarray:
    if not np.isfinite(logprobs).all():
        raise UserError(NOT_FINITE)
    return logprobs


def _picked(logprobs: Tensor, rows: Sequence[int], tokens: Sequence[int]) -> np.ndarray:
    index = torch.tensor([rows, tokens], dtype=torch.long, device=logprobs.device)
    return _require_finite(logprobs[index[0], index[1]].cpu().numpy())


def _score_some(forest: Forest, rankings: Sequence[_Ranking]) -> None:
    """One pass, on as many of the waiting options as fit."""
    taken: list[tuple[_Ranking, int]] = []
    edges: list[tuple[int, Node, int]] = []  # An index into `taken`, a node, and the option's token after that node.
    for ranking in rankings:
        for _ in range(ranking.turn):
            if not ranking.waiting or forest.pending >= _NODES_PER_PASS:
                break
            index = ranking.waiting.pop()
            option = ranking.options[index]
            nodes = forest.add(ranking.prompt_end, option[:-1])
            edges += [(len(taken), node, token) for node, token in zip(nodes, option[1:])]
            taken.append((ranking, index))

    sums = np.zeros(len(taken))
    if edges:  # An empty option is its end token alone.
        owners, nodes_of_edges, tokens = zip(*edges)
        rows = {node: row for row, node in enumerate(dict.fromkeys(nodes_of_edges))}
        gains = _picked(forest.run(list(rows)), [rows[node] for node in nodes_of_edges], tokens)
        np.add.at(sums, list(owners), gains)
    for (ranking, index), rest in zip(taken, sums):
        ranking.logprobs[index] = ranking.bounds[index] + rest


def rank(forest: Forest, questions: Sequence[Question], prompt_ends: Sequence[Node], first_logprobs: Tensor) -> None:
    """Fills in `option_logprobs`. `first_logprobs` is [questions, vocabulary], of the token after each prompt."""
    rows = [row for row, question in enumerate(questions) for _ in question.options]
    if not rows:
        return
    firsts = _picked(first_logprobs, rows, [option[0] for question in questions for option in question.options])
    own_firsts = np.split(firsts, np.cumsum([len(question.options) for question in questions]))
    rankings = [
        _Ranking(question, end, own)
        for question, end, own in zip(questions, prompt_ends, own_firsts)
        if question.options
    ]
    while rankings := [ranking for ranking in rankings if ranking.waiting]:
        with forest.scratch():
            _score_some(forest, rankings)
        for ranking in rankings:
            ranking.drop_hopeless()
